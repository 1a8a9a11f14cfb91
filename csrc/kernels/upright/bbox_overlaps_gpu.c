// Forward, a block takes a tile of all pairs, or a thread takes an aligned one. Backward, a team of
// threads owns a box, and shares the other set.
#include "kernels/upright/bbox_overlaps.h"

#include "primitives/geometry/all_pairs_gpu.h"
#include "runtime/gpu/together.h"

// After the GPU's stand-ins for libm.
#include "kernels/upright/slopes.h"

enum { THREADS = 256 };

INLINE float_bounds prepare_shape(const void *context, bool is_second, isize index, shape *to) {
    const bbox_overlaps_args *args = context;
    const tensor boxes = either(is_second, args->boxes1, args->boxes2);
    const upright_lanes b = to->upright = upright_in_row(&boxes, index, args->offset);
    return __builtin_isfinite(b.area[0]) ? as_floats(b.low, b.high) : ENDLESS_BOUNDS;
}

INLINE double measure_shapes(const void *context, const shape *first, const shape *second) {
    const bbox_overlaps_args *args = context;
    return upright_overlap(&first->upright, &second->upright, args->over_first, args->offset)[0];
}

typedef struct {
    bbox_overlaps_args args;
    tiling tiles;
} overlaps_job;

GPU_KERNEL(overlap_upright, overlaps_job, TILE_THREADS, TILE_BLOCKS) {
    fill_tile(&job->args, &job->args.output, job->tiles);
}

GPU_KERNEL(overlap_aligned, bbox_overlaps_args, THREADS, 4 / REAL_WORDS) {
    FOR_OWN_ITEMS (pair, job->output.shape[1], THREADS) {
        const shape first = {upright_in_row(&job->boxes1, pair, job->offset)},
                    second = {upright_in_row(&job->boxes2, pair, job->offset)};
        ((real *)job->output.data)[pair] = (real)measure_shapes(job, &first, &second);
    }
}

typedef struct {
    bbox_overlaps_args args;
    box_side side;
    int team_bits;
} slopes_job;

GPU_KERNEL(sum_slopes, slopes_job, THREADS, 2) {
    const box_side *side = &job->side;
    const isize row = ((isize)block_x() * THREADS + thread_index()) >> job->team_bits;
    const int team = 1 << job->team_bits, member = thread_index() & (team - 1);
    const bool exists = row < side->own.shape[0];
    const upright_lanes own = upright_in_row(&side->own, exists ? row : 0, job->args.offset);
    dvec sums[4] = {0};
    for (isize pair = member; exists && pair < side->pairs_each; pair += team) {
        const upright_lanes other =
            upright_in_row(&side->others, job->args.aligned ? row : pair, job->args.offset);
        if (may_overlap(&own, &other))
            add_slopes(&job->args, &own, &other, side->is_second,
                       dvec_splat(*matrix_at(side->upstream, row, pair)), sums);
    }
    UNROLL_ALL
    for (int field = 0; field < 4; field++) {
        const double total = reduce_team(sums[field][0], job->team_bits, false);
        if (exists && member == 0)
            side->gradient[4 * row + field] = (real)total;
    }
}

#ifdef ON_HOST
status KERNEL(bbox_overlaps_forward)(const bbox_overlaps_args *args, gpu *device) {
    if (args->aligned) {
        LAUNCH(device, overlap_aligned, blocks_for(args->output.shape[1], THREADS), 0, args);
        return STATUS_OK;
    }
    const overlaps_job job = {*args, plan_tiles(device, &args->output)};
    LAUNCH(device, overlap_upright, (gpu_grid){job.tiles.count}, sizeof(tile_memory), &job);
    return STATUS_OK;
}

status KERNEL(bbox_overlaps_backward)(const bbox_overlaps_args *args, gpu *device) {
    for (int set = 0; set < 2; set++) {
        const box_side side = side_of(args, set);
        const slopes_job job = {*args, side, team_bits_for(side.pairs_each, THREADS)};
        if (side.gradient)
            LAUNCH(device, sum_slopes,
                   (gpu_grid){ceil_div(side.own.shape[0] << job.team_bits, THREADS)},
                   sizeof(double[THREADS / WARP]), &job);
    }
    return STATUS_OK;
}
#endif
