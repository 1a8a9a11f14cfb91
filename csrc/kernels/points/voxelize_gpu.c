// The steps before and after assign_slots. A thread takes a point, and then one of its channels.
#include "runtime/gpu/kernel.h"

#include "kernels/points/locate.h"

enum { THREADS = 256 };

GPU_KERNEL(locate_each, locate_voxels_args, THREADS, 4) {
    FOR_OWN_ITEMS (point, job->points.shape[0], THREADS)
        locate_points(job, point, 1);
}

GPU_KERNEL(scatter_points, fill_slots_args, THREADS, 4) {
    const isize channels = job->points.shape[1];
    FOR_OWN_ITEMS (item, job->points.shape[0] * channels, THREADS) {
        isize point = item;
        const isize channel = take_digit(&point, channels), row = row_of_point(job, point);
        if (row >= 0)
            ((real *)job->output.data)[row * channels + channel] =
                *tensor_at(&job->points, point, channel, 0, 0);
    }
}

#ifdef ON_HOST
status KERNEL(locate_voxels)(const locate_voxels_args *args, gpu *device) {
    LAUNCH(device, locate_each, blocks_for(args->points.shape[0], THREADS), 0, args);
    return STATUS_OK;
}

status KERNEL(fill_slots)(const fill_slots_args *args, gpu *device) {
    const isize *shape = args->output.shape;
    gpu_zero(device, args->output.data, shape[0] * shape[1] * shape[2] * (isize)sizeof(real));
    LAUNCH(device, scatter_points, blocks_for(args->points.shape[0] * shape[2], THREADS), 0, args);
    return STATUS_OK;
}
#endif
