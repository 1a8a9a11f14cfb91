// A thread takes one channel of a voxel through its points, and backward one channel of a point.
#include "kernels/points/pool.h"

#include "runtime/gpu/kernel.h"

enum { THREADS = 256 };

INLINE int32_t *counts_in(const scatter_args *args) {
    return args->state + args->features.shape[0];
}

INLINE int32_t *winners_in(const scatter_args *args) {
    return counts_in(args) + args->pooled.shape[0];
}

INLINE int64_t element(const tensor *list, isize place) {
    return ((const int64_t *)list->data)[place * list->stride[0]];
}

INLINE range hits_of(const scatter_args *args, isize voxel) {
    return clip_range(element(&args->starts, voxel), element(&args->starts, voxel + 1),
                      args->points.shape[0]);
}

INLINE void reduce_channel(const scatter_args *args, isize item) {
    isize voxel = item;
    const isize channel = take_digit(&voxel, args->pooled.shape[1]);
    const range hits = hits_of(args, voxel);
    double sum = 0;
    real best = 0;
    int32_t winner = -1;
    UNROLL_BY(4)
    for (isize hit = hits.begin; hit < hits.end; hit++) {
        const isize point = iclamp(element(&args->points, hit), 0, args->features.shape[0] - 1);
        const real value = *tensor_at(&args->features, point, channel, 0, 0);
        if (args->reduction != REDUCE_MAXIMUM)
            sum += value;
        else if (winner < 0 || beats(value, best))
            best = value, winner = (int32_t)point;
    }
    if (args->reduction == REDUCE_MAXIMUM)
        winners_in(args)[item] = winner;
    else
        best = (real)(args->reduction == REDUCE_MEAN ? sum / (double)range_size(hits) : sum);
    ((real *)args->pooled.data)[item] = best;
}

GPU_KERNEL(reduce_voxels, scatter_args, THREADS, 4) {
    FOR_OWN_ITEMS (point, job->features.shape[0], THREADS)
        job->state[point] =
            ((const int32_t *)job->voxel_of_point.data)[point * job->voxel_of_point.stride[0]];
    FOR_OWN_ITEMS (voxel, job->pooled.shape[0], THREADS)
        counts_in(job)[voxel] = (int32_t)range_size(hits_of(job, voxel));
    FOR_OWN_ITEMS (item, job->pooled.shape[0] * job->pooled.shape[1], THREADS)
        reduce_channel(job, item);
}

GPU_KERNEL(share_gradients, scatter_args, THREADS, 4) {
    const isize channels = job->features.shape[1];
    FOR_OWN_ITEMS (item, job->features.shape[0] * channels, THREADS) {
        isize point = item;
        const isize channel = take_digit(&point, channels), voxel = job->state[point];
        real share = 0;
        if (in_range(voxel, (range){0, job->pooled.shape[0]}) &&
            (job->reduction != REDUCE_MAXIMUM ||
             winners_in(job)[voxel * channels + channel] == point))
            share = *tensor_at(&job->pooled, voxel, channel, 0, 0) /
                    (job->reduction == REDUCE_MEAN ? (real)counts_in(job)[voxel] : 1);
        ((real *)job->features.data)[item] = share;
    }
}

#ifdef ON_HOST
status KERNEL(scatter_forward)(const scatter_args *args, gpu *device) {
    const isize *shape = args->pooled.shape;
    LAUNCH(device, reduce_voxels,
           blocks_for(imax(shape[0] * shape[1], args->features.shape[0]), THREADS), 0, args);
    return STATUS_OK;
}

status KERNEL(scatter_backward)(const scatter_args *args, gpu *device) {
    const isize *shape = args->features.shape;
    LAUNCH(device, share_gradients, blocks_for(shape[0] * shape[1], THREADS), 0, args);
    return STATUS_OK;
}
#endif
