// A hash table counts the voxels, and a survey finds the bits that each column uses. The host waits
// for both at once. It then packs as many of the last columns as fit into a key, sorts by that, and
// goes on while columns are left. One key is usually enough.
#include "kernels/points/sort_by_voxel.h"

#include "kernels/points/cells_gpu.h"
#include "primitives/radix.h"
#include "primitives/sort_gpu.h"

enum { SURVEYED = 8 }; // columns. Later ones take a whole key each, as do those with negatives.

typedef struct {
    sorted_sizes sizes;
    int32_t result;
    uint32_t used_bits[SURVEYED];
} survey;

typedef struct {
    sort_by_voxel_args args;
    cell_table table;
    survey *tallies, found;
    pair_arrays pairs; // whose values are points
    int *borders_by_block;
    range columns;    // of this key
    uint32_t largest; // which is also the key of a dropped point
    bool is_first_key;
} sort_job;

INLINE void add_votes(int *total, bool vote) {
    const int votes = __builtin_popcount(warp_ballot(vote));
    if (votes && lane_index() == 0)
        __atomic_fetch_add(total, votes, __ATOMIC_RELAXED);
}

GPU_KERNEL(survey_cells, sort_job, THREADS, 2) {
    const tensor *cells = &job->table.cells;
    const int point = own_point();
    const bool is_point = point < cells->shape[0],
               has_voxel = is_point && is_kept(cells, point, job->args.rule);
    if (is_point && !has_voxel && !may_be_dropped(cells, point, job->args.rule))
        job->tallies->result = STATUS_BAD_INDEX;
    for (isize column = 0; has_voxel && column < imin(cells->shape[1], SURVEYED); column++) {
        const uint32_t bits = (uint32_t)coordinate_of(cells, point, column);
        if (bits & ~READ_ONCE(&job->tallies->used_bits[column]))
            __atomic_fetch_or(&job->tallies->used_bits[column], bits, __ATOMIC_RELAXED);
    }
    add_votes(&job->tallies->sizes.kept, has_voxel);
    add_votes(&job->tallies->sizes.voxels,
              has_voxel && enter_point(&job->table, point).arrival == 0);
}

static inline int width_of(const survey *found, isize column) {
    return column < SURVEYED ? bits_for(found->used_bits[column]) : 32;
}

GPU_KERNEL(pack_cells, sort_job, THREADS, 2) {
    const tensor *cells = &job->table.cells;
    const int place = own_point();
    if (place >= cells->shape[0])
        return;
    const int point = job->is_first_key ? place : job->pairs.values[place];
    uint64_t key = 0;
    for (isize column = job->columns.begin; column < job->columns.end; column++) {
        const int width = width_of(job->tallies, column);
        const uint32_t value = (uint32_t)coordinate_of(cells, point, column);
        key = key << width | (width == 32 ? value ^ 1U << 31 : value & ((1U << width) - 1));
    }
    job->pairs.keys[place] = is_kept(cells, point, job->args.rule) ? (uint32_t)key : job->largest;
    job->pairs.values[place] = point;
}

// Whether a voxel begins at this place among the sorted points, or the dropped ones do.
INLINE bool is_border(const sort_job *job, int place) {
    const int kept = job->found.sizes.kept, *points = job->pairs.values;
    if (place == 0 || place >= kept)
        return place <= kept;
    return !share_cell(&job->table.cells, points[place - 1], points[place]);
}

GPU_KERNEL(count_borders, sort_job, THREADS, 2) {
    const int place = own_point();
    if (place < job->found.sizes.voxels)
        ((int32_t *)job->args.counts.data)[place] = 0;
    count_flags(is_border(job, place), job->borders_by_block, block_memory());
}

// There is a thread beyond the last point, for the last border.
GPU_KERNEL(write_voxels, sort_job, THREADS, 2) {
    const sort_by_voxel_args *args = &job->args;
    const tensor *cells = &job->table.cells;
    const int place = own_point();
    const bool is_head = is_border(job, place), has_voxel = place < job->found.sizes.kept;
    const int voxel =
        least(flags_before(is_head, job->borders_by_block, block_memory()) + is_head - 1, place);
    int32_t *counts = args->counts.data;
    if (is_head) { // a count is its end less its start
        ((int64_t *)args->starts.data)[voxel] = place;
        if (voxel > 0)
            __atomic_fetch_add(counts + voxel - 1, place, __ATOMIC_RELAXED);
        if (has_voxel)
            __atomic_fetch_sub(counts + voxel, place, __ATOMIC_RELAXED);
    }
    if (place >= cells->shape[0])
        return;
    const int point = job->pairs.values[place];
    ((int64_t *)args->points.data)[place] = point;
    ((int32_t *)args->voxel_of_point.data)[point] = has_voxel ? voxel : -1;
    for (isize column = 0; is_head && has_voxel && column < cells->shape[1]; column++)
        ((int32_t *)args->cells.data)[voxel * cells->shape[1] + column] =
            coordinate_of(cells, point, column);
}

#ifdef ON_HOST
// The last key has room above its columns for the dropped points, if there are any.
static void sort_points(gpu *device, sort_job *job) {
    const isize points = job->table.cells.shape[0];
    const bool drops = job->found.sizes.kept < points;
    const sorter room = reserve_sorter(device, points);
    job->pairs = room.pairs, job->is_first_key = true;
    isize column = job->table.cells.shape[1];
    for (bool is_last = false; !is_last; job->is_first_key = false) {
        int bits = 0;
        job->columns.end = column;
        while (column > 0 && bits + width_of(&job->found, column - 1) <= 32)
            bits += width_of(&job->found, --column);
        job->columns.begin = column;
        is_last = column == 0 && bits + drops <= 32;
        job->largest = (uint32_t)(((uint64_t)1 << bits) - 1) + (is_last && drops);
        LAUNCH(device, pack_cells, blocks_for(points, THREADS), 0, job);
        sort_pairs(device, &room, points, job->largest);
    }
}

status KERNEL(sort_by_voxel)(const sort_by_voxel_args *args, gpu *device) {
    const gpu_grid blocks = blocks_for(args->coordinates.shape[0] + 1, THREADS);
    void *zeros = NULL;
    sort_job job = {*args, reserve_table(device, &args->coordinates, sizeof(survey), &zeros)};
    job.tallies = zeros;
    LAUNCH(device, survey_cells, blocks, 0, &job);
    gpu_fetch(device, &job.found, job.tallies, sizeof job.found);
    if (job.found.result != STATUS_OK)
        return (status)job.found.result;
    *args->sizes = job.found.sizes;
    sort_points(device, &job);
    job.borders_by_block = GPU_ARRAY(device, int, blocks.x);
    LAUNCH(device, count_borders, blocks, sizeof(int[WARP]), &job);
    LAUNCH(device, write_voxels, blocks, sizeof(int[2][WARP]), &job);
    return STATUS_OK;
}
#endif
