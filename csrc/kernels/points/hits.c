// Lists the points in each voxel of each box, in memory that follows the hits and not the grid:
// on a LiDAR frame about 2% of the voxels are occupied. Blocks of points are searched in
// parallel, their hits are dealt out to the boxes, and each box sorts its own by voxel. Every
// step is stable, so a voxel's points stay in input order.
#include "kernels/points/hits.h"

#include "kernels/points/inside.h"
#include "runtime/parallel.h"

enum { BLOCK_POINTS = 256, PAGE_HITS = 128, DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS };

typedef struct {
    int64_t voxel;
    int32_t box, point;
} hit;

typedef struct page {
    struct page *next;
    isize count;
    hit hits[PAGE_HITS];
} page;

// Counts for each box, and then their running totals.
typedef struct {
    isize hits, voxels, kept;
} tally;

typedef struct {
    const find_hits_args *args;
    scratch *memory;
    box_index index;
    page **blocks;
    tally *tallies;
    hit *sorted, *spare;
} hits_job;

typedef struct {
    const hits_job *job;
    page **link, *current;
} hit_writer;

INLINE dvec_int32 voxel_along(dvec offset, double size, isize cells) {
    const dvec position = offset / (size / (double)cells);
    return __builtin_convertvector(dvec_clamp(position, (dvec){0}, dvec_splat((double)(cells - 1))),
                                   dvec_int32);
}

INLINE void record_hits(void *context, const point_group *group) {
    hit_writer *w = context;
    if (!w->current || w->current->count > PAGE_HITS - DLANES) {
        *w->link = w->current = SCRATCH_ARRAY(w->job->memory, page, 1);
        if (!w->current)
            return;
        w->current->next = NULL;
        w->current->count = 0;
        w->link = &w->current->next;
    }
    const box *b = &w->job->index.set.boxes[group->box];
    const isize *grid = w->job->args->grid;
    const dvec_int32 x = voxel_along(group->local[0] + b->w / 2, b->w, grid[0]);
    const dvec_int32 y = voxel_along(group->local[1] + b->h / 2, b->h, grid[1]);
    const dvec_int32 z = voxel_along(group->local[2], b->depth, grid[2]);
    // Every lane is written and only the hits are counted, which takes no branch.
    hit *next = w->current->hits + w->current->count;
    UNROLL
    for (int lane = 0; lane < DLANES; lane++) {
        *next = (hit){(x[lane] * grid[1] + y[lane]) * grid[2] + z[lane], (int32_t)group->box,
                      (int32_t)(group->first_point + lane)};
        next += group->inside >> lane & 1;
    }
    w->current->count = next - w->current->hits;
}

// The hits of a whole range of blocks are chained from its first.
static void search_blocks(const void *context, range blocks, int worker) {
    const hits_job *job = context;
    const tensor *points = &job->args->points;
    search_points(
        &job->index, as_matrix(points),
        clip_range(blocks.begin * BLOCK_POINTS, blocks.end * BLOCK_POINTS, points->shape[0]),
        record_hits, &(hit_writer){job, &job->blocks[blocks.begin]});
}

// Afterwards, box i's hits run from tallies[i].hits to tallies[i + 1].hits.
static void deal_to_boxes(hits_job *job, isize blocks, isize boxes) {
    for (isize block = 0; block < blocks; block++)
        for (const page *p = job->blocks[block]; p; p = p->next)
            for (isize i = 0; i < p->count; i++)
                job->tallies[p->hits[i].box + 1].hits++;
    isize total = 0;
    for (isize box = 1; box <= boxes; box++) {
        const isize count = job->tallies[box].hits;
        job->tallies[box].hits = total;
        total += count;
    }
    job->sorted = SCRATCH_ARRAY(job->memory, hit, total);
    job->spare = SCRATCH_ARRAY(job->memory, hit, total);
    for (isize block = 0; block < blocks && !job->memory->exhausted; block++)
        for (const page *p = job->blocks[block]; p; p = p->next)
            for (isize i = 0; i < p->count; i++)
                job->sorted[job->tallies[p->hits[i].box + 1].hits++] = p->hits[i];
}

static void radix_sort(hit *hits, hit *spare, isize count, int64_t largest_voxel) {
    hit *from = hits, *to = spare;
    for (int shift = 0; count > 1 && shift < 64 && largest_voxel >> shift; shift += DIGIT_BITS) {
        uint32_t start[DIGITS + 1] = {0};
        for (isize i = 0; i < count; i++)
            start[(from[i].voxel >> shift & (DIGITS - 1)) + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            start[digit] += start[digit - 1];
        for (isize i = 0; i < count; i++)
            to[start[from[i].voxel >> shift & (DIGITS - 1)]++] = from[i];
        hit *const filled = to;
        to = from, from = filled;
    }
    if (from != hits)
        memcpy(hits, from, (size_t)count * sizeof *hits);
}

static int64_t grid_volume(const find_hits_args *args) {
    return args->grid[0] * args->grid[1] * args->grid[2];
}

// Sorts each box's hits, and moves those within the cap to the front.
static void sort_boxes(const void *context, range boxes, int worker) {
    const hits_job *job = context;
    for (isize box = boxes.begin; box < boxes.end; box++) {
        const isize first = job->tallies[box].hits, count = job->tallies[box + 1].hits - first;
        hit *hits = job->sorted + first;
        radix_sort(hits, job->spare + first, count, grid_volume(job->args) - 1);
        isize voxels = 0, kept = 0, rank = 0;
        int64_t previous = -1;
        for (isize i = 0; i < count && job->args->cap > 0; i++) {
            rank = hits[i].voxel == previous ? rank + 1 : 0;
            previous = hits[i].voxel;
            hits[kept] = hits[i];
            voxels += rank == 0;
            kept += rank < job->args->cap;
        }
        job->tallies[box + 1].voxels = voxels;
        job->tallies[box + 1].kept = kept;
    }
}

static void list_boxes(const void *context, range boxes, int worker) {
    const hits_job *job = context;
    const hit_list *list = job->args->found;
    for (isize box = boxes.begin; box < boxes.end; box++) {
        const tally before = job->tallies[box];
        const hit *hits = job->sorted + before.hits;
        for (isize i = 0, voxel = before.voxels; before.kept + i < job->tallies[box + 1].kept;
             i++) {
            list->points[before.kept + i] = hits[i].point;
            if (i == 0 || hits[i].voxel != hits[i - 1].voxel) {
                list->cells[voxel] = box * grid_volume(job->args) + hits[i].voxel;
                list->starts[voxel++] = before.kept + i;
            }
        }
    }
}

status KERNEL(find_hits)(const find_hits_args *args, scratch *memory) {
    const isize boxes = args->boxes.shape[0], points = args->points.shape[0];
    const isize blocks = ceil_div(points, BLOCK_POINTS);
    hits_job job = {args, memory, reserve_index(boxes, memory),
                    .blocks = SCRATCH_ARRAY(memory, page *, blocks),
                    .tallies = SCRATCH_ARRAY(memory, tally, boxes + 1)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize block = 0; block < blocks; block++)
        job.blocks[block] = NULL;
    memset(job.tallies, 0, (size_t)(boxes + 1) * sizeof(tally));

    build_index(&job.index, as_matrix(&args->boxes), boxes, args->z_at_centre);
    parallel_for(parallel_workers(20 * (double)points), blocks, search_blocks, &job);
    deal_to_boxes(&job, blocks, boxes);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const int workers = parallel_workers(10 * (double)job.tallies[boxes].hits);
    parallel_for(workers, boxes, sort_boxes, &job);

    for (isize box = 0; box < boxes; box++) {
        job.tallies[box + 1].voxels += job.tallies[box].voxels;
        job.tallies[box + 1].kept += job.tallies[box].kept;
    }
    const tally total = job.tallies[boxes];
    *args->found = (hit_list){SCRATCH_ARRAY(memory, int64_t, total.voxels),
                              SCRATCH_ARRAY(memory, int64_t, total.voxels + 1),
                              SCRATCH_ARRAY(memory, int64_t, total.kept), total.voxels};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    args->found->starts[total.voxels] = total.kept;
    parallel_for(workers, boxes, list_boxes, &job);
    return STATUS_OK;
}
