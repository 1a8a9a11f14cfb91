// The gradient of grouping's weights: for each term, a point's features times its slot's upstream
// gradient, summed over the channels. A task copies a run of slots so that their channels are
// adjacent. So are the features, unless the terms read too few of them to repay it.
#include "kernels/neighbours/grouping.h"

#include "primitives/copy.h"
#include "runtime/parallel.h"

enum { RUN = 32, BLOCK = 256 }; // slots or points, and channels

typedef struct {
    const grouping_args *args;
    tensor features; // (clouds, channels, points)
    isize runs;      // in a cloud
} slopes_job;

static void copy_features(const void *context, range tasks, int worker) {
    const slopes_job *job = context;
    const tensor *from = &job->args->features, *to = &job->features;
    const isize runs = ceil_div(from->shape[2], RUN);
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize cloud = task / runs, first = task % runs * RUN;
        copy_matrix((matrix){tensor_at(to, cloud, 0, first, 0), to->stride[2], 1},
                    (matrix){tensor_at(from, cloud, 0, first, 0), from->stride[2], from->stride[1]},
                    imin(RUN, from->shape[2] - first), from->shape[1]);
    }
}

INLINE real dot(const real *features, isize stride, const real *upstream, isize channels) {
    vec sum = {0};
    for (isize c = 0; c < channels; c += LANES)
        sum = vec_fma(vec_load_first(features + c * stride, stride, channels - c),
                      vec_load_first(upstream + c, 1, channels - c), sum);
    return vec_sum(sum);
}

// Some of a cloud's slots, through a block of channels.
static void add_block(const slopes_job *job, isize cloud, range slots, range channels) {
    const grouping_args *args = job->args;
    const tensor features = job->features, indices = args->indices, *grouped = &args->grouped;
    const isize samples = indices.shape[2], terms = indices.shape[3], size = range_size(channels);
    real upstream[RUN * BLOCK];
    const isize step = samples == 1 ? grouped->stride[2] : grouped->stride[3];
    for (isize slot = slots.begin, count; slot < slots.end; slot += count) {
        count = samples == 1 ? slots.end - slot : imin(slots.end - slot, samples - slot % samples);
        real *from = tensor_at(grouped, cloud, channels.begin, slot / samples, slot % samples);
        copy_matrix((matrix){upstream + (slot - slots.begin) * size, size, 1},
                    (matrix){from, step, grouped->stride[1]}, count, size);
    }
    for (isize slot = slots.begin; slot < slots.end; slot++) {
        const int64_t *points = (const int64_t *)indices.data + cloud * indices.stride[0] +
                                slot / samples * indices.stride[1] +
                                slot % samples * indices.stride[2];
        real *slopes = tensor_at(&args->weights, cloud, 0, 0, 0) + slot * terms;
        for (isize k = 0; k < terms; k++) {
            const isize point =
                iclamp(READ_ONCE(points + k * indices.stride[3]), 0, features.shape[2] - 1);
            slopes[k] += dot(tensor_at(&features, cloud, channels.begin, point, 0),
                             features.stride[1], upstream + (slot - slots.begin) * size, size);
        }
    }
}

static void sum_runs(const void *context, range tasks, int worker) {
    const slopes_job *job = context;
    const isize *shape = job->args->indices.shape;
    const isize channels = job->features.shape[2] > 0 ? job->features.shape[1] : 0;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize cloud = task / job->runs, first = task % job->runs * RUN;
        const range slots = clip_range(first, first + RUN, shape[1] * shape[2]);
        zero_row(tensor_at(&job->args->weights, cloud, 0, 0, 0) + first * shape[3],
                 range_size(slots) * shape[3]);
        for (isize c = 0; c < channels; c += BLOCK)
            add_block(job, cloud, slots, clip_range(c, c + BLOCK, channels));
    }
}

status KERNEL(weight_slopes)(const grouping_args *args, scratch *memory) {
    const isize *shape = args->indices.shape, terms = shape[1] * shape[2] * shape[3];
    const isize channels = args->features.shape[1], points = args->features.shape[2];
    const int workers =
        parallel_workers(0.2 * (double)(shape[0] * terms) * (double)(channels + 32));
    slopes_job job = {args, args->features, ceil_div(shape[1] * shape[2], RUN)};
    if (args->features.stride[1] != 1 && terms >= points / 4 && channels > 0) {
        job.features = (tensor){SCRATCH_ARRAY(memory, real, shape[0] * points * channels),
                                {shape[0], channels, points},
                                {points * channels, 1, channels}};
        if (memory->exhausted)
            return STATUS_NO_MEMORY;
        parallel_for(workers, shape[0] * ceil_div(points, RUN), copy_features, &job);
    }
    parallel_for(workers, shape[0] * job.runs, sum_runs, &job);
    return STATUS_OK;
}
