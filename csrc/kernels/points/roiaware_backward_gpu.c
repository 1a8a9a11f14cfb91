// A block owns some points, finds their voxels again, and adds up each point's boxes in order.
// Forward has left 128 bits for each point that say which boxes to try, and each voxel's winners.
#include "kernels/points/roiaware_gpu.h"

#include "primitives/long_sum.h"

typedef struct {
    roiaware_args args;
    int sharer_bits; // 2^sharer_bits threads share the channels of a point
    double *totals;  // (P, C) zeros, if there are so many boxes that sums are carried into them
} gather_job;

enum { GATHERERS = 512, GATHER_BLOCKS = 2, STRETCH = 4, HITS_AT_ONCE = 8 };

typedef struct {
    _Alignas(16) isize cell; // -1 if the box does not hold the point
    isize upstream;          // where the voxel's gradient is
} hit;

typedef struct {
    words4 holders[GATHERERS];
    hit hits[GATHERERS];
    int by_warp[WARP], tries_before[GATHERERS + 1];
    int kept[GATHERERS]; // the threads whose points have holders
} gather_memory;

// The blocks take a few points each in turn, because a box's come in long stretches of a scan.
INLINE isize point_of(int thread) {
    return ((isize)(thread / STRETCH) * blocks_in_x() + block_x()) * STRETCH + thread % STRETCH;
}

INLINE hit find_hit(const roiaware_args *args, isize index, isize point) {
    if (index >= args->rois.shape[0])
        return (hit){-1};
    const box own = box_at(args, index);
    const placement place = place_point_in(&own, &args->points, point);
    const double lengths[3] = {own.w - 2 * args->rim, own.h - 2 * args->rim, own.depth};
    hit found = {index, index * args->pooled.stride[0]};
    UNROLL_ALL
    for (int axis = 0; axis < 3; axis++) {
        const isize voxels = args->pooled.shape[axis + 1];
        const int voxel =
            voxel_along(grid_along(axis, lengths[axis], voxels), place.local[axis])[0];
        found = (hit){found.cell * voxels + voxel,
                      found.upstream + voxel * args->pooled.stride[axis + 1]};
    }
    return place.is_inside[0] ? found : (hit){-1};
}

INLINE real add_hits(const roiaware_args *args, const hit *hits, int count, int point,
                     isize channel, real sum, const bool is_mean) {
    const real *upstream = (const real *)args->pooled.data + channel * args->pooled.stride[4];
    const int32_t *winners = args->winners + (is_mean ? 0 : channel);
    for (int done = 0; done < count; done += HITS_AT_ONCE) {
        real grad[HITS_AT_ONCE];
        int winner[HITS_AT_ONCE], size[HITS_AT_ONCE];
        UNROLL_ALL
        for (int i = 0; i < HITS_AT_ONCE; i++) {
            const hit h = done + i < count ? hits[done + i] : (hit){-1};
            grad[i] = h.cell < 0 ? 0 : upstream[h.upstream];
            winner[i] = h.cell < 0 ? -1 : winners[h.cell * (is_mean ? 1 : args->pooled.shape[4])];
            size[i] = h.cell < 0 || !is_mean ? 1 : args->counts[h.cell];
        }
        UNROLL_ALL
        for (int i = 0; i < HITS_AT_ONCE; i++)
            if (is_mean ? point <= winner[i] : point == winner[i])
                sum += grad[i] / (real)size[i];
    }
    return sum;
}

// Adds the hits of the block's tries from `done` on to their points' gradients.
INLINE void add_to_points(const gather_job *job, const gather_memory *s, int kept, int done,
                          bool is_first, const bool carries) {
    const roiaware_args *args = &job->args;
    const int sharers = 1 << job->sharer_bits;
    for (int i = thread_index() >> job->sharer_bits; i < kept; i += GATHERERS >> job->sharer_bits) {
        const int owner = s->kept[i], point = (int)point_of(owner),
                  begin = s->tries_before[owner] - done;
        const range own = clip_range(begin, s->tries_before[owner + 1] - done, GATHERERS);
        const int count = (int)range_size(own);
        real *sums = (real *)args->features.data + point * args->pooled.shape[4];
        for (isize c = thread_index() & (sharers - 1); count && c < args->pooled.shape[4];
             c += sharers) {
            real sum = carries || (is_first && begin >= 0) ? 0 : sums[c];
            sum = args->is_mean ? add_hits(args, s->hits + own.begin, count, point, c, sum, true)
                                : add_hits(args, s->hits + own.begin, count, point, c, sum, false);
            sums[c] = carries ? (real)(job->totals[point * args->pooled.shape[4] + c] += sum) : sum;
        }
    }
}

// A thread has a point, then one try of a point in a box, and then one channel of a point that is
// kept.
INLINE void gather_own_points(const gather_job *job, const bool carries) {
    const roiaware_args *args = &job->args;
    gather_memory *s = block_memory();
    const int thread = thread_index();
    const isize points = args->points.shape[0], channels = args->pooled.shape[4],
                point = point_of(thread);
    const words4 holders = point < points ? ((const words4 *)args->holders)[point] : (words4){0};
    const isize first = point - thread % STRETCH;
    if (first < points)
        zero_together((real *)args->features.data + first * channels,
                      imin(points - first, STRETCH) * channels * (isize)sizeof(real),
                      thread % STRETCH, STRETCH);

    enum {
        KEPT = 2 * GATHERERS * SET
    }; // so that one sum counts both the tries and the kept points
    const int members = members_of(holders);
    const block_sum both = sum_over_block(members ? KEPT + members : 0, s->by_warp, GATHERERS);
    const int tries = (int)((unsigned)both.total % KEPT), kept = (int)((unsigned)both.total / KEPT);
    s->holders[thread] = holders;
    s->tries_before[thread] = (int)((unsigned)both.before % KEPT);
    if (thread == 0)
        s->tries_before[GATHERERS] = tries;
    if (members)
        s->kept[(unsigned)both.before / KEPT] = thread;
    for (isize first_box = 0; tries && first_box < args->rois.shape[0]; first_box += SET) {
        for (int done = 0; done < tries; done += GATHERERS) {
            block_barrier();
            if (done + thread < tries) {
                const unsigned member =
                    member_among(s->holders, s->tries_before, GATHERERS, done + thread);
                s->hits[thread] =
                    find_hit(args, first_box + member % SET, point_of((int)(member / SET)));
            }
            block_barrier();
            add_to_points(job, s, kept, done, first_box == 0, carries);
        }
    }
}

GPU_KERNEL(gather_gradients, gather_job, GATHERERS, GATHER_BLOCKS) {
    gather_own_points(job, false);
}

GPU_KERNEL(gather_long_sums, gather_job, GATHERERS, 1) {
    gather_own_points(job, true);
}

#ifdef ON_HOST
status KERNEL(roiaware_backward)(const roiaware_args *args, gpu *device) {
    const isize points = args->points.shape[0], channels = args->pooled.shape[4];
    gather_job job = {*args, bits_to_share(channels)};
    if (args->rois.shape[0] > LONG_SUM) {
        job.totals = GPU_ARRAY(device, double, points *channels);
        gpu_zero(device, job.totals, points * channels * (isize)sizeof(double));
    }
    const gpu_grid blocks = {imax(ceil_div(points, GATHERERS), GATHER_BLOCKS * device->processors)};
    if (job.totals)
        LAUNCH(device, gather_long_sums, blocks, sizeof(gather_memory), &job);
    else
        LAUNCH(device, gather_gradients, blocks, sizeof(gather_memory), &job);
    return STATUS_OK;
}
#endif
