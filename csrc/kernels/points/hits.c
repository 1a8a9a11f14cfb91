// Lists the points in each voxel of each box, in memory that follows the points that are kept and
// not the grid: on a LiDAR frame about 2% of the voxels are occupied. Blocks of points are searched
// in parallel, their hits are dealt out to the boxes, and each box sorts its own by voxel and drops
// those beyond the cap. Every step is stable, so a voxel's points stay in input order.
//
// Many boxes around one dense cloud have far more hits than they keep. The search therefore stops
// when it has a round's worth, and those are merged with the hits kept so far before it goes on.
// A round is at least as large as what is kept, so merging at most doubles the work.
#include "kernels/points/hits.h"

#include "kernels/points/inside.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

enum {
    BLOCK_POINTS = 256,
    PAGE_HITS = 128,
    ROUND_HITS = 1 << 16,
    DIGIT_BITS = 6,
    DIGITS = 1 << DIGIT_BITS,
};

_Static_assert(PAGE_HITS - DLANES >= 0, "a page takes a whole group of points");

typedef struct {
    int64_t voxel;
    int32_t box, point;
} hit;

typedef struct page {
    struct page *next;
    isize count;
    hit hits[PAGE_HITS];
} page;

// A box's hits are sorted[first] onwards. `arrived` counts the new ones of this round.
typedef struct {
    isize first, count, arrived, voxels;
    isize listed_hits, listed_voxels; // before this box, in the result
    bool full;                        // every voxel has reached the cap
} box_hits;

typedef struct {
    const find_hits_args *args;
    scratch *memory;
    box_index index;
    isize block_points, block_count;
    page **blocks; // each block's chain of pages
    _Atomic isize next_block, pages_left;
    box_hits *boxes;
    hit *sorted, *spare;
} hits_job;

typedef struct {
    hits_job *job;
    page **link, *current;
} hit_writer;

INLINE dvec_int32 voxel_along(dvec offset, double size, isize cells) {
    const dvec position = offset / (size / (double)cells);
    return __builtin_convertvector(dvec_clamp(position, (dvec){0}, dvec_splat((double)(cells - 1))),
                                   dvec_int32);
}

INLINE void record_hits(void *context, const point_group *group) {
    hit_writer *w = context;
    if (!group->inside || w->job->boxes[group->box].full)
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

// Threads claim blocks in order, so that a round always covers a whole stretch of the points.
static void search_blocks(const void *context, range unused, int worker) {
    hits_job *job = (hits_job *)context;
    const tensor *points = &job->args->points;
    while (job->pages_left > 0) {
        const isize block = job->next_block++, begin = block * job->block_points;
        if (block >= job->block_count)
            return;
        job->blocks[block] = NULL;
        search_points(&job->index, as_matrix(points),
                      clip_range(begin, begin + job->block_points, points->shape[0]), record_hits,
                      &(hit_writer){job, &job->blocks[block]});
    }
}

// Puts each box's new hits after those that it has kept, and returns how many there are in all.
static isize deal_to_boxes(hits_job *job, range blocks) {
    for (isize block = blocks.begin; block < blocks.end; block++)
        for (const page *p = job->blocks[block]; p; p = p->next)
            for (isize i = 0; i < p->count; i++)
                job->boxes[p->hits[i].box].arrived++;
    const isize boxes = job->args->boxes.shape[0];
    isize total = 0;
    for (isize box = 0; box < boxes; box++)
        total += job->boxes[box].count + job->boxes[box].arrived;

    const hit *kept = job->sorted;
    job->sorted = SCRATCH_ARRAY(job->memory, hit, total);
    job->spare = SCRATCH_ARRAY(job->memory, hit, total);
    if (job->memory->exhausted)
        return 0;
    isize first = 0;
    for (box_hits *b = job->boxes; b < job->boxes + boxes; b++) {
        if (b->count > 0)
            memcpy(job->sorted + first, kept + b->first, (size_t)b->count * sizeof(hit));
        b->first = first;
        first += b->count + b->arrived;
    }
    for (isize block = blocks.begin; block < blocks.end; block++) {
        for (const page *p = job->blocks[block]; p; p = p->next) {
            for (isize i = 0; i < p->count; i++) {
                box_hits *b = &job->boxes[p->hits[i].box];
                job->sorted[b->first + b->count++] = p->hits[i];
            }
        }
    }
    return total;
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
        to = from;
        from = filled;
    }
    if (from != hits)
        memcpy(hits, from, (size_t)count * sizeof *hits);
}

static int64_t grid_volume(const find_hits_args *args) {
    return args->grid[0] * args->grid[1] * args->grid[2];
}

// Sorts each box's hits, and keeps those within the cap.
static void sort_boxes(const void *context, range boxes, int worker) {
    const hits_job *job = context;
    const isize cap = job->args->cap;
    for (box_hits *b = job->boxes + boxes.begin; b < job->boxes + boxes.end; b++) {
        if (b->arrived == 0)
            continue;
        hit *hits = job->sorted + b->first;
        radix_sort(hits, job->spare + b->first, b->count, grid_volume(job->args) - 1);
        isize voxels = 0, kept = 0, rank = 0;
        int64_t previous = -1;
        for (isize i = 0; i < b->count; i++) {
            rank = hits[i].voxel == previous ? rank + 1 : 0;
            previous = hits[i].voxel;
            hits[kept] = hits[i];
            voxels += rank == 0;
            kept += rank < cap;
        }
        *b = (box_hits){.first = b->first,
                        .count = kept,
                        .voxels = voxels,
                        .full = kept / cap == grid_volume(job->args)};
    }
}

static void list_boxes(const void *context, range boxes, int worker) {
    const hits_job *job = context;
    const hit_list *list = job->args->result;
    for (isize box = boxes.begin; box < boxes.end; box++) {
        const box_hits b = job->boxes[box];
        for (isize i = 0, voxel = b.listed_voxels; i < b.count; i++) {
            const hit *h = job->sorted + b.first + i;
            list->points[b.listed_hits + i] = h->point;
            if (i == 0 || h->voxel != h[-1].voxel) {
                list->cells[voxel] = box * grid_volume(job->args) + h->voxel;
                list->starts[voxel++] = b.listed_hits + i;
            }
        }
    }
}

// Runs rounds until the points run out or the boxes are full. Returns the totals, as they would
// stand in one more box.
static box_hits search_in_rounds(hits_job *job) {
    const isize boxes = job->args->boxes.shape[0];
    const int searchers = parallel_workers(20 * (double)job->args->points.shape[0]);
    const void *mark = scratch_mark(job->memory);
    box_hits total = {.full = job->args->cap == 0};
    while (job->next_block < job->block_count && !total.full) {
        const isize first_block = job->next_block;
        job->pages_left = imax(ROUND_HITS, total.listed_hits + boxes) / PAGE_HITS;
        parallel_for(searchers, searchers, search_blocks, job);
        const isize hits =
            deal_to_boxes(job, clip_range(first_block, job->next_block, job->block_count));
        if (job->memory->exhausted)
            break;
        parallel_for(parallel_workers(10 * (double)hits), boxes, sort_boxes, job);
        scratch_rewind(job->memory, mark, job->sorted);

        total = (box_hits){.full = true};
        for (box_hits *b = job->boxes; b < job->boxes + boxes; b++) {
            b->listed_hits = total.listed_hits;
            b->listed_voxels = total.listed_voxels;
            total.listed_hits += b->count;
            total.listed_voxels += b->voxels;
            total.full &= b->full;
        }
    }
    return total;
}

status KERNEL(find_hits)(const find_hits_args *args, scratch *memory) {
    const isize boxes = args->boxes.shape[0];
    hits_job job = {args, memory, reserve_index(boxes, memory)};
    // A block cannot be interrupted, and each of its points may be in every box.
    job.block_points = iclamp(round_up(ROUND_HITS / (boxes + 1), PACKET), PACKET, BLOCK_POINTS);
    job.block_count = ceil_div(args->points.shape[0], job.block_points);
    job.blocks = SCRATCH_ARRAY(memory, page *, job.block_count);
    job.boxes = SCRATCH_ARRAY(memory, box_hits, boxes);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(job.boxes, 0, (size_t)boxes * sizeof(box_hits));
    build_index(&job.index, as_matrix(&args->boxes), boxes, args->z_at_centre);

    const box_hits total = search_in_rounds(&job);
    const isize voxels = total.listed_voxels, hits = total.listed_hits;
    *args->result = (hit_list){SCRATCH_ARRAY(memory, int64_t, voxels),
                               SCRATCH_ARRAY(memory, int64_t, voxels + 1),
                               SCRATCH_ARRAY(memory, int64_t, hits), voxels};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    args->result->starts[voxels] = hits;
    parallel_for(parallel_workers(3 * (double)hits), boxes, list_boxes, &job);
    return STATUS_OK;
}
