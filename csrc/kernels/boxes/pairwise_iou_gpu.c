#include "kernels/boxes/pairwise_iou.h"

#include "primitives/geometry/all_pairs_gpu.h"

INLINE bool has_depth(const pairwise_iou_args *args) {
    return args->boxes1.shape[1] == FIELDS_3D && !is_flat(args->view);
}

INLINE float_bounds prepare_shape(const void *context, bool is_second, isize index, shape *to) {
    const pairwise_iou_args *args = context;
    const tensor boxes = either(is_second, args->boxes1, args->boxes2);
    const box_lanes box = to->rotated = rotated_in_row(&boxes, index, args->view);
    return bounds_of_rotated(&box, has_depth(args));
}

INLINE double measure_shapes(const void *context, const shape *first, const shape *second) {
    const pairwise_iou_args *args = context;
    return overlap_of_boxes(&first->rotated, &second->rotated, args->kind, has_depth(args),
                            args->z_at_centre)[0];
}

typedef struct {
    pairwise_iou_args args;
    tiling tiles;
} pairwise_job;

GPU_KERNEL(overlap_rotated, pairwise_job, TILE_THREADS, TILE_BLOCKS) {
    fill_tile(&job->args, &job->args.output, job->tiles);
}

#ifdef ON_HOST
status KERNEL(pairwise_iou)(const pairwise_iou_args *args, gpu *device) {
    const pairwise_job job = {*args, plan_tiles(device, &args->output)};
    LAUNCH(device, overlap_rotated, (gpu_grid){job.tiles.count}, sizeof(tile_memory), &job);
    return STATUS_OK;
}
#endif
