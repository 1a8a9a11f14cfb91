// IoU and its losses for aligned pairs of boxes, one pair to a lane. Backward recomputes the
// geometry, which is cheaper than storing it. Each batch is loaded in one loop and measured
// in another, because the two together are too long a chain for the CPU to overlap.
#include "kernels/boxes/aligned_iou.h"

#include "kernels/boxes/pair_measures.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"

enum { BATCH_VECTORS = 16, BATCH = BATCH_VECTORS * DLANES };

// Lanes beyond the last pair repeat it.
typedef struct {
    isize first, count;
    box_lanes boxes[BATCH_VECTORS][2];
    dvec upstream[BATCH_VECTORS];
} batch;

INLINE void load_batch(const aligned_iou_args *args, isize index, bool is_3d, bool backward,
                       batch *b) {
    const isize width = args->output.shape[1];
    b->first = index * BATCH;
    b->count = imin(BATCH, args->output.shape[0] * width - b->first);
    const real *rows[2][BATCH];
    real upstream[BATCH];
    for (isize k = 0, i = b->first / width, j = b->first % width; k < b->count; i++, j = 0) {
        const real *first = tensor_at(&args->boxes[0], i, j, 0, 0),
                   *second = tensor_at(&args->boxes[1], i, j, 0, 0);
        const real *grad = tensor_at(&args->output, i, j, 0, 0);
        for (isize step = 0, end = imin(b->count, k + width - j); k < end; k++, step++) {
            rows[0][k] = first + step * args->boxes[0].stride[1];
            rows[1][k] = second + step * args->boxes[1].stride[1];
            upstream[k] = backward ? grad[step * args->output.stride[1]] : 0;
        }
    }
    for (isize k = b->count; k > 0 && k % DLANES; k++) {
        rows[0][k] = rows[0][k - 1];
        rows[1][k] = rows[1][k - 1];
        upstream[k] = upstream[k - 1];
    }
    for (isize k = 0; k < b->count; k += DLANES) {
        UNROLL
        for (int box = 0; box < 2; box++)
            b->boxes[k / DLANES][box] = load_paired(args, box, rows[box] + k, is_3d, backward);
        b->upstream[k / DLANES] = dvec_load_reals(upstream + k);
    }
}

INLINE void run_batches(const aligned_iou_args *args, range batches, pair_measure measure,
                        const bool is_3d, const bool backward) {
    const bool z_at_centre = args->z_at_centre;
    for (isize index = batches.begin; index < batches.end; index++) {
        batch b;
        load_batch(args, index, is_3d, backward, &b);
        real values[BATCH];
        for (isize k = 0; k < b.count; k += DLANES) {
            const box_lanes *boxes = b.boxes[k / DLANES];
            box_pair p;
            const quantity f = measure_boxes(boxes, &p, measure, is_3d, z_at_centre, backward);
            if (!backward) {
                dvec_store_reals(values + k, f.value + p.nan_if_invalid);
                continue;
            }
            UNROLL
            for (int box = 0; box < 2; box++) {
                if (!args->grads[box].data)
                    continue;
                real *rows[DLANES];
                UNROLL
                for (int lane = 0; lane < DLANES; lane++)
                    rows[lane] = tensor_at(&args->grads[box], 0,
                                           b.first + imin(k + lane, b.count - 1), 0, 0);
                store_gradient(rows, &f, &p, &boxes[box], box, b.upstream[k / DLANES], is_3d);
            }
        }
        if (!backward)
            copy_row((real *)args->output.data + b.first, values, b.count);
    }
}

// Plain IoU gets loops of its own, free of the losses' spills.
INLINE void run_specialised(const aligned_iou_args *args, range batches, const bool backward) {
    const bool is_3d = args->boxes[0].shape[2] == FIELDS_3D;
    if (args->measure != MEASURE_IOU)
        run_batches(args, batches, args->measure, is_3d, backward);
    else if (is_3d)
        run_batches(args, batches, MEASURE_IOU, true, backward);
    else
        run_batches(args, batches, MEASURE_IOU, false, backward);
}

static void forward_batches(const void *context, range batches, int worker) {
    run_specialised(context, batches, false);
}

static void backward_batches(const void *context, range batches, int worker) {
    run_specialised(context, batches, true);
}

static status run_pairs(const aligned_iou_args *args, parallel_body *body) {
    const isize pairs = args->output.shape[0] * args->output.shape[1];
    parallel_for(parallel_workers(20 * (double)pairs), ceil_div(pairs, BATCH), body, args);
    return STATUS_OK;
}

status KERNEL(aligned_iou_forward)(const aligned_iou_args *args, scratch *memory) {
    return run_pairs(args, forward_batches);
}

status KERNEL(aligned_iou_backward)(const aligned_iou_args *args, scratch *memory) {
    return run_pairs(args, backward_batches);
}
