#include "kernels/boxes/corners.h"

#include "kernels/boxes/corner_rows.h"
#include "runtime/parallel.h"

static void forward_rows(const void *context, range boxes, int worker) {
    const boxes_to_corners_args args = *(const boxes_to_corners_args *)context;
    for (isize i = boxes.begin; i < boxes.end; i += DLANES)
        write_corners(&args, i, boxes.end);
}

static void backward_rows(const void *context, range boxes, int worker) {
    const boxes_to_corners_args args = *(const boxes_to_corners_args *)context;
    for (isize i = boxes.begin; i < boxes.end; i += DLANES)
        write_gradients(&args, i, boxes.end);
}

static status run_rows(const tensor *boxes, double nanoseconds_each, parallel_body *body,
                       const void *args) {
    const isize count = boxes->shape[0];
    parallel_for(parallel_workers(nanoseconds_each * (double)count), count, body, args);
    return STATUS_OK;
}

status KERNEL(boxes_to_corners_forward)(const boxes_to_corners_args *args, scratch *memory) {
    return run_rows(&args->boxes, 5, forward_rows, args);
}

status KERNEL(boxes_to_corners_backward)(const boxes_to_corners_args *args, scratch *memory) {
    return run_rows(&args->boxes, 8, backward_rows, args);
}
