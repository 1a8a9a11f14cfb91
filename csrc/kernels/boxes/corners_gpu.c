// A thread takes one box.
#include "kernels/boxes/corners.h"

#include "runtime/gpu/kernel.h"

// After the GPU's stand-ins for libm, which it calls.
#include "kernels/boxes/corner_rows.h"

enum { THREADS = 128 };

GPU_KERNEL(find_box_corners, boxes_to_corners_args, THREADS, 6) {
    FOR_OWN_ITEMS (row, job->boxes.shape[0], THREADS)
        write_corners(job, row, row + 1);
}

GPU_KERNEL(differentiate_corners, boxes_to_corners_args, THREADS, 6) {
    FOR_OWN_ITEMS (row, job->boxes.shape[0], THREADS)
        write_gradients(job, row, row + 1);
}

#ifdef ON_HOST
status KERNEL(boxes_to_corners_forward)(const boxes_to_corners_args *args, gpu *device) {
    LAUNCH(device, find_box_corners, blocks_for(args->boxes.shape[0], THREADS), 0, args);
    return STATUS_OK;
}

status KERNEL(boxes_to_corners_backward)(const boxes_to_corners_args *args, gpu *device) {
    LAUNCH(device, differentiate_corners, blocks_for(args->boxes.shape[0], THREADS), 0, args);
    return STATUS_OK;
}
#endif
