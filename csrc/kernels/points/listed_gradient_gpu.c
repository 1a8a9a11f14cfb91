// The tables say which points a voxel has. They are turned round, into each point's voxel in each
// box, so that a thread can add up one channel of one point, box by box.
#include "kernels/points/roiaware.h"

#include "runtime/gpu/kernel.h"

enum { THREADS = 256, MOST_PLACES = 1 << 25 }; // the second for a batch of boxes

typedef struct {
    listed_gradient_args args;
    range boxes;
    int32_t *places; // (boxes, P): the voxel, or -1
    int32_t *result;
} gradient_job;

INLINE int32_t entry_of(const tensor *table, isize box, isize voxel, isize column) {
    return ((const int32_t *)table->data)[box * table->stride[0] + voxel * table->stride[1] +
                                          column * table->stride[2]];
}

static inline isize count_entries(const gradient_job *job) {
    const isize *shape = job->args.pooled.shape;
    return range_size(job->boxes) * shape[1] * (job->args.is_mean ? 1 : shape[2]);
}

// A maximum may name its point in several channels.
INLINE void place_point(const gradient_job *job, isize box, int32_t voxel, int32_t point) {
    const isize points = job->args.features.shape[0];
    bool is_right = in_range(point, (range){0, points});
    if (is_right) {
        const int32_t before = __atomic_exchange_n(
            job->places + (box - job->boxes.begin) * points + point, voxel, __ATOMIC_RELAXED);
        is_right = before == -1 || (before == voxel && !job->args.is_mean);
    }
    if (!is_right)
        *job->result = STATUS_BAD_INDEX;
}

GPU_KERNEL(place_listed_points, gradient_job, THREADS, 4) {
    const listed_gradient_args *args = &job->args;
    FOR_OWN_ITEMS (item, count_entries(job), THREADS) {
        isize box = item;
        const isize channel = args->is_mean ? 0 : take_digit(&box, args->pooled.shape[2]);
        const int32_t voxel = (int32_t)take_digit(&box, args->pooled.shape[1]);
        box += job->boxes.begin;
        if (!args->is_mean) {
            const int32_t winner = entry_of(&args->winners, box, voxel, channel);
            if (winner != -1)
                place_point(job, box, voxel, winner);
            continue;
        }
        const int32_t count = entry_of(&args->lists, box, voxel, 0);
        if (!in_range(count, (range){0, args->lists.shape[2]})) {
            *job->result = STATUS_BAD_INDEX;
            continue;
        }
        for (int32_t slot = 0; slot < count; slot++)
            place_point(job, box, voxel, entry_of(&args->lists, box, voxel, 1 + slot));
    }
}

GPU_KERNEL(add_listed_gradients, gradient_job, THREADS, 4) {
    const listed_gradient_args *args = &job->args;
    const isize *shape = args->features.shape;
    FOR_OWN_ITEMS (item, shape[0] * shape[1], THREADS) {
        isize point = item;
        const isize channel = take_digit(&point, shape[1]);
        real *gradient = (real *)args->features.data + item;
        double sum = job->boxes.begin > 0 ? *gradient : 0;
        for (isize box = job->boxes.begin; box < job->boxes.end; box++) {
            const int32_t voxel = job->places[(box - job->boxes.begin) * shape[0] + point];
            if (voxel < 0)
                continue;
            const real upstream = *tensor_at(&args->pooled, box, voxel, channel, 0);
            if (args->is_mean)
                sum += upstream / (real)entry_of(&args->lists, box, voxel, 0);
            else if (entry_of(&args->winners, box, voxel, channel) == point)
                sum += upstream;
        }
        *gradient = unless_refused(job->result, (real)sum);
    }
}

#ifdef ON_HOST
status KERNEL(listed_gradient)(const listed_gradient_args *args, gpu *device) {
    const isize boxes = args->pooled.shape[0], *shape = args->features.shape;
    const isize batch = iclamp(MOST_PLACES / imax(shape[0], 1), 1, imax(boxes, 1));
    gradient_job job = {*args, .places = GPU_ARRAY(device, int32_t, batch *shape[0]),
                        .result = gpu_status_word(device)};
    do {
        job.boxes = clip_range(job.boxes.end, job.boxes.end + batch, boxes);
        gpu_fill(device, job.places, 0xff,
                 range_size(job.boxes) * shape[0] * (isize)sizeof(int32_t));
        LAUNCH(device, place_listed_points, blocks_for(count_entries(&job), THREADS), 0, &job);
        LAUNCH(device, add_listed_gradients, blocks_for(shape[0] * shape[1], THREADS), 0, &job);
    } while (job.boxes.end < boxes);
    return gpu_await_status(device, job.result);
}
#endif
