// Lists the points in each voxel of each box, in memory that follows the points that are kept and
// not the grid: on a LiDAR frame about 2% of the voxels are occupied. Stretches of points are
// searched in parallel, their hits are sorted by box and voxel, and those beyond the cap are
// dropped. Every step is stable, so a voxel's points stay in input order.
//
// Many boxes around one dense cloud have far more hits than they keep. The search therefore stops
// when it has a round's worth, and those are merged with the hits kept so far before it goes on.
// A round is at least as large as what is kept, so merging at most doubles the work.
#include "kernels/points/hits.h"

#include "kernels/points/inside.h"
#include "primitives/radix.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

enum { MOST_STRETCH = 256, PAGE_HITS = 128, ROUND_HITS = 1 << 16, MOST_OVERSHOOT = 1 << 19 };

_Static_assert(PAGE_HITS - DLANES >= 0, "a page takes a whole group of points");

// A hit's key is its box, above `voxel_bits` of its voxel. Its index is the point.
typedef struct page {
    struct page *next;
    isize count;
    keyed hits[PAGE_HITS];
} page;

typedef struct {
    const find_hits_args *args;
    scratch *memory;
    box_index index;
    int64_t volume;
    int voxel_bits;
    isize stretch_points, stretches;
    page **chains; // of each stretch
    isize *starts; // of each stretch of a round: where its hits go, after those kept
    isize first_stretch;
    _Atomic isize next_stretch, pages_left;
    bool *is_full; // of each box: whether every voxel has reached the cap
    keyed *hits;
    isize kept, voxels, full_boxes;
} hits_job;

typedef struct {
    hits_job *job;
    page **link, *current;
} hit_writer;

INLINE void record_hits(void *context, const point_group *group) {
    hit_writer *w = context;
    if (!group->inside || w->job->is_full[group->box])
        return;
    if (!w->current || w->current->count > PAGE_HITS - DLANES) {
        *w->link = w->current = SCRATCH_ARRAY(w->job->memory, page, 1);
        if (!w->current)
            return;
        w->job->pages_left--;
        w->current->next = NULL;
        w->current->count = 0;
        w->link = &w->current->next;
    }
    const box *b = &w->job->index.set.boxes[group->box];
    const isize *grid = w->job->args->grid;
    const double length = b->w - 2 * w->job->args->rim, width = b->h - 2 * w->job->args->rim;
    const dvec *local = group->place.local;
    const dvec_int32 x = voxel_along(grid_along(0, length, grid[0]), local[0]);
    const dvec_int32 y = voxel_along(grid_along(1, width, grid[1]), local[1]);
    const dvec_int32 z = voxel_along(grid_along(2, b->depth, grid[2]), local[2]);
    // Every lane is written and only the hits are counted, which takes no branch.
    keyed *next = w->current->hits + w->current->count;
    const uint64_t box_bits = (uint64_t)group->box << w->job->voxel_bits;
    UNROLL
    for (int lane = 0; lane < DLANES; lane++) {
        *next = (keyed){box_bits | (uint64_t)((x[lane] * grid[1] + y[lane]) * grid[2] + z[lane]),
                        group->first_point + lane};
        next += group->inside >> lane & 1;
    }
    w->current->count = next - w->current->hits;
}

// Each turn claims the next stretch, so that a round always covers the points up to some place.
static void search_stretches(const void *context, range turns, int worker) {
    hits_job *job = (hits_job *)context;
    const tensor *points = &job->args->points;
    for (isize turn = turns.begin; turn < turns.end && job->pages_left > 0; turn++) {
        const isize stretch = job->next_stretch++, begin = stretch * job->stretch_points;
        job->chains[stretch] = NULL;
        search_points(&job->index, as_matrix(points),
                      clip_range(begin, begin + job->stretch_points, points->shape[0]), record_hits,
                      &(hit_writer){job, &job->chains[stretch]});
        isize count = 0;
        for (const page *p = job->chains[stretch]; p; p = p->next)
            count += p->count;
        job->starts[stretch - job->first_stretch] = count;
    }
}

static void copy_pages(const void *context, range stretches, int worker) {
    const hits_job *job = context;
    keyed *to = job->hits + job->kept + job->starts[stretches.begin];
    for (isize i = stretches.begin; i < stretches.end; i++) {
        for (const page *p = job->chains[job->first_stretch + i]; p; p = p->next) {
            memcpy(to, p->hits, (size_t)p->count * sizeof *to);
            to += p->count;
        }
    }
}

static void drop_beyond_cap(hits_job *job, isize count) {
    keyed *hits = job->hits;
    const isize cap = job->args->cap;
    isize voxels = 0, kept = 0, rank = 0;
    uint64_t previous = UINT64_MAX;
    for (isize i = 0; i < count; i++) {
        rank = (rank + 1) * (hits[i].key == previous);
        previous = hits[i].key;
        hits[kept] = hits[i];
        voxels += rank == 0;
        kept += rank < cap;
    }
    job->kept = kept;
    job->voxels = voxels;
}

static void find_full_boxes(hits_job *job) {
    job->full_boxes = 0;
    for (isize first = 0, end = 0; first < job->kept; first = end) {
        const uint64_t box = job->hits[first].key >> job->voxel_bits;
        while (end < job->kept && job->hits[end].key >> job->voxel_bits == box)
            end++;
        job->full_boxes += job->is_full[box] = (end - first) / job->args->cap == job->volume;
    }
}

static void merge_round(hits_job *job) {
    const isize stretches = job->next_stretch - job->first_stretch;
    const isize count = job->kept + counts_to_starts(job->starts, stretches);
    keyed *all = SCRATCH_ARRAY(job->memory, keyed, count);
    keyed *spare = SCRATCH_ARRAY(job->memory, keyed, count);
    if (job->memory->exhausted)
        return;
    parallel_copy(all, job->hits, job->kept * (isize)sizeof *all);
    job->hits = all;
    parallel_for(parallel_workers(4 * (double)count), stretches, copy_pages, job);
    const int bits = bits_for((uint64_t)job->args->boxes.shape[0] - 1) + job->voxel_bits;
    job->hits = radix_sort(all, spare, count, bits);
    drop_beyond_cap(job, count);
    if (job->next_stretch < job->stretches)
        find_full_boxes(job);
}

typedef struct {
    const hits_job *job;
    isize chunks, starts[MAX_THREADS + 1]; // of each chunk's voxels
} list_job;

INLINE bool starts_voxel(const keyed *hits, isize i) {
    return i == 0 || hits[i].key != hits[i - 1].key;
}

static void count_voxels(const void *context, range chunks, int worker) {
    list_job *list = (list_job *)context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        const range own = part_of(list->job->kept, list->chunks, chunk);
        isize count = 0;
        for (isize i = own.begin; i < own.end; i++)
            count += starts_voxel(list->job->hits, i);
        list->starts[chunk] = count;
    }
}

static void list_voxels(const void *context, range chunks, int worker) {
    const list_job *list = context;
    const hit_list result = *list->job->args->result;
    const keyed *hits = list->job->hits;
    const int voxel_bits = list->job->voxel_bits;
    const int64_t unused = ((int64_t)1 << voxel_bits) - list->job->volume; // keys in each box
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        const range own = part_of(list->job->kept, list->chunks, chunk);
        for (isize i = own.begin, voxel = list->starts[chunk]; i < own.end; i++) {
            result.points[i] = hits[i].index;
            if (starts_voxel(hits, i)) {
                result.cells[voxel] =
                    (int64_t)(hits[i].key - (hits[i].key >> voxel_bits) * (uint64_t)unused);
                result.starts[voxel++] = i;
            }
        }
    }
}

static status list_hits(const hits_job *job) {
    hit_list *result = job->args->result;
    *result = (hit_list){.cells = SCRATCH_ARRAY(job->memory, int64_t, job->voxels),
                         .starts = SCRATCH_ARRAY(job->memory, int64_t, job->voxels + 1),
                         .points = SCRATCH_ARRAY(job->memory, int64_t, job->kept),
                         .voxels = job->voxels};
    if (job->memory->exhausted)
        return STATUS_NO_MEMORY;
    result->starts[job->voxels] = job->kept;
    const int workers = parallel_workers(8 * (double)job->kept);
    list_job list = {job, workers};
    parallel_for(workers, workers - 1, count_voxels, &list); // no start depends on the last count
    counts_to_starts(list.starts, workers);
    parallel_for(workers, workers, list_voxels, &list);
    return STATUS_OK;
}

status KERNEL(find_hits)(const find_hits_args *args, scratch *memory) {
    const isize boxes = args->boxes.shape[0], points = args->points.shape[0];
    hits_job job = {args, memory, reserve_index(boxes, memory),
                    .volume = args->grid[0] * args->grid[1] * args->grid[2]};
    job.voxel_bits = bits_for((uint64_t)job.volume - 1);
    // A stretch cannot be interrupted, and each of its points may be in every box.
    const isize points_at_once = MOST_OVERSHOOT / (boxes + 1);
    const int searchers =
        (int)iclamp(points_at_once / PACKET, 1, parallel_workers(35 * (double)points));
    job.stretch_points =
        iclamp(points_at_once / imax(searchers, 8) / PACKET * PACKET, PACKET, MOST_STRETCH);
    job.stretches = args->cap ? ceil_div(points, job.stretch_points) : 0;
    job.chains = SCRATCH_ARRAY(memory, page *, job.stretches);
    job.starts = SCRATCH_ARRAY(memory, isize, job.stretches + 1);
    job.is_full = SCRATCH_ARRAY(memory, bool, boxes);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(job.is_full, false, (size_t)boxes);
    build_index(&job.index, as_matrix(&args->boxes), boxes, args->z_at_centre);

    const void *mark = scratch_mark(memory);
    while (job.next_stretch < job.stretches && job.full_boxes < boxes) {
        job.first_stretch = job.next_stretch;
        job.pages_left = imax(ROUND_HITS, job.kept + boxes) / PAGE_HITS;
        parallel_for(searchers, job.stretches - job.first_stretch, search_stretches, &job);
        merge_round(&job);
        if (memory->exhausted)
            return STATUS_NO_MEMORY;
        if (job.kept > args->most_hits)
            return STATUS_OK;
        scratch_rewind(memory, mark, job.hits);
    }
    return list_hits(&job);
}
