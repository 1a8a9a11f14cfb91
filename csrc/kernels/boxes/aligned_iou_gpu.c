// IoU and its losses for aligned pairs of boxes, one pair to a thread, in one launch.
#include "kernels/boxes/aligned_iou.h"

#include "runtime/gpu/kernel.h"

// After the GPU's stand-ins for libm, which it calls.
#include "kernels/boxes/pair_measures.h"

enum { THREADS = 128 };

INLINE void measure_own_pair(const aligned_iou_args *args, const bool backward) {
    const bool is_3d = args->boxes[0].shape[2] == FIELDS_3D;
    const isize pair = (isize)block_x() * THREADS + thread_index(), width = args->output.shape[1];
    if (pair >= args->output.shape[0] * width)
        return;
    const isize i = pair / width, j = pair % width;
    box_lanes boxes[2];
    UNROLL
    for (int box = 0; box < 2; box++) {
        const real *row = tensor_at(&args->boxes[box], i, j, 0, 0);
        boxes[box] = load_paired(args, box, &row, is_3d, backward);
    }
    real *output = tensor_at(&args->output, i, j, 0, 0);
    const dvec upstream = dvec_splat(backward ? *output : 0);

    box_pair p;
    const quantity f = measure_boxes(boxes, &p, args->measure, is_3d, args->z_at_centre, backward);
    if (!backward) {
        dvec_store_reals(output, f.value + p.nan_if_invalid);
        return;
    }
    UNROLL
    for (int box = 0; box < 2; box++) {
        if (!args->grads[box].data)
            continue;
        real *row = tensor_at(&args->grads[box], i, j, 0, 0);
        store_gradient(&row, &f, &p, &boxes[box], box, upstream, is_3d);
    }
}

GPU_KERNEL(pairs_forward, aligned_iou_args, THREADS, 6) {
    measure_own_pair(job, false);
}

GPU_KERNEL(pairs_backward, aligned_iou_args, THREADS, 3) {
    measure_own_pair(job, true);
}

#ifdef ON_HOST
static gpu_grid blocks_of(const aligned_iou_args *args) {
    return (gpu_grid){ceil_div(args->output.shape[0] * args->output.shape[1], THREADS)};
}

status KERNEL(aligned_iou_forward)(const aligned_iou_args *args, gpu *device) {
    LAUNCH(device, pairs_forward, blocks_of(args), 0, args);
    return STATUS_OK;
}

status KERNEL(aligned_iou_backward)(const aligned_iou_args *args, gpu *device) {
    LAUNCH(device, pairs_backward, blocks_of(args), 0, args);
    return STATUS_OK;
}
#endif
