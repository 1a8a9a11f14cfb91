// Pools the features of each occupied voxel, a vector of channels at a time. Forward zeroes the
// output a stretch at a time, just ahead of the voxels. Backward lists the hits by their group of
// points, so that a point's sum has one owner and one order.
#include "kernels/points/pool.h"

#include "primitives/buckets.h"
#include "primitives/long_sum.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"

#include <stdatomic.h>

enum { ZEROED_AT_ONCE = 32 * 1024 }; // bytes
enum { BLOCK = 128 };                // channels
enum { AHEAD = 8 };                  // hits
enum { GROUP = 128 };                // points

typedef struct {
    const pool_args *args;
    atomic_bool *bad_index;
} pool_job;

// Element `position` of an index array, which should lie in [low, high]. If it does not, the
// result is `low` and the call fails.
INLINE isize read_index(const pool_job *job, const tensor *indices, isize position, isize low,
                        isize high) {
    const int64_t value = READ_ONCE((const int64_t *)indices->data + position * indices->stride[0]);
    if (value >= low && value <= high)
        return value;
    *job->bad_index = true;
    return low;
}

INLINE range hits_of(const pool_job *job, isize voxel) {
    const isize count = job->args->points.shape[0];
    const isize begin = read_index(job, &job->args->starts, voxel, 0, count - 1);
    return (range){begin, read_index(job, &job->args->starts, voxel + 1, begin + 1, count)};
}

INLINE isize point_of(const pool_job *job, isize hit) {
    return read_index(job, &job->args->points, hit, 0, job->args->features.shape[0] - 1);
}

INLINE isize cell_of(const pool_job *job, isize voxel, isize lowest) {
    const isize *shape = job->args->pooled.shape;
    return read_index(job, &job->args->cells, voxel, lowest, shape[0] * shape[1] - 1);
}

INLINE vec features_of(const pool_job *job, isize point, isize channel) {
    const tensor *features = &job->args->features;
    return vec_load_first(tensor_at(features, point, channel, 0, 0), features->stride[1],
                          features->shape[1] - channel);
}

// Of the `count` channels from `channel`, at most BLOCK. The hits are the outer loop, whose length
// cannot be predicted. The first maximum wins, and the first NaN beats everything.
INLINE void maximum_of(const pool_job *job, range hits, isize channel, isize count, vec *best,
                       vec_mask *winners) {
    isize point = point_of(job, hits.begin);
    for (isize v = 0; v * LANES < count; v++) {
        best[v] = features_of(job, point, channel + v * LANES);
        winners[v] = (vec_mask){0} + (int32_t)point;
    }
    const tensor features = job->args->features;
    for (isize hit = hits.begin + 1; hit < hits.end; hit++) {
        point = point_of(job, hit);
        const real *row = tensor_at(&features, point, channel, 0, 0);
        for (isize v = 0, stride = features.stride[1]; v * LANES < count; v++) {
            const vec value = vec_load_first(row + v * LANES * stride, stride, count - v * LANES);
            const vec_mask better = vec_beats(value, best[v]);
            best[v] = vec_select(better, value, best[v]);
            winners[v] = (better & (int32_t)point) | (~better & winners[v]);
        }
    }
}

INLINE void write_maximum(const pool_job *job, range hits, real *row, isize channels) {
    for (isize first = 0; first < channels; first += BLOCK) {
        vec best[BLOCK / LANES];
        vec_mask winners[BLOCK / LANES];
        const isize count = imin(channels - first, BLOCK);
        maximum_of(job, hits, first, count, best, winners);
        for (isize c = 0; c < count; c += LANES)
            vec_store_first(row + first + c, 1, count - c, best[c / LANES]);
    }
}

// In double: without a cap, a voxel may hold millions of points.
INLINE vec sum_or_mean_of(const pool_job *job, range hits, isize channel) {
    if (range_size(hits) == 1) // as most voxels are
        return 0 + features_of(job, point_of(job, hits.begin), channel);
    vec_wide sum = {0};
    for (isize hit = hits.begin; hit < hits.end; hit++)
        sum += WIDENED(features_of(job, point_of(job, hit), channel));
    const isize divisor = job->args->reduction == REDUCE_MEAN ? range_size(hits) : 1;
    return NARROWED(sum / (double)divisor);
}

static isize first_voxel_from(const pool_job *job, isize cell) {
    isize low = 0, high = job->args->cells.shape[0];
    while (low < high) {
        const isize middle = low + (high - low) / 2;
        if (cell_of(job, middle, 0) < cell)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void pool_cells(const void *context, range cells, int worker) {
    const pool_job *job = context;
    const isize channels = job->args->pooled.shape[2];
    real *output = job->args->pooled.data;
    isize zeroed = cells.begin;
    const isize stretch = ceil_div(ZEROED_AT_ONCE / sizeof(real), channels);
    for (isize voxel = first_voxel_from(job, cells.begin); voxel < job->args->cells.shape[0];
         voxel++) {
        const isize cell = cell_of(job, voxel, cells.begin);
        if (cell >= cells.end)
            break;
        if (cell >= zeroed) {
            const isize end = imin(cell + stretch, cells.end);
            zero_row(output + zeroed * channels, (end - zeroed) * channels);
            zeroed = end;
        }
        const range hits = hits_of(job, voxel);
        real *row = output + cell * channels;
        if (job->args->reduction == REDUCE_MAXIMUM)
            write_maximum(job, hits, row, channels);
        else
            for (isize c = 0; c < channels; c += LANES)
                vec_store_first(row + c, 1, channels - c, sum_or_mean_of(job, hits, c));
    }
    zero_row(output + zeroed * channels, (cells.end - zeroed) * channels);
}

static void find_winners(const void *context, range voxels, int worker) {
    const pool_job *job = context;
    const isize channels = job->args->argmax.shape[1];
    for (isize voxel = voxels.begin; voxel < voxels.end; voxel++) {
        const range hits = hits_of(job, voxel);
        int32_t *row = (int32_t *)job->args->argmax.data + voxel * channels;
        for (isize first = 0; first < channels; first += BLOCK) {
            vec best[BLOCK / LANES];
            vec_mask winners[BLOCK / LANES];
            const isize count = imin(channels - first, BLOCK);
            maximum_of(job, hits, first, count, best, winners);
            for (isize c = 0; c < count; c++)
                row[first + c] = (int32_t)winners[c / LANES][c % LANES];
        }
    }
}

INLINE vec_mask won_by(const tensor *argmax, isize voxel, isize channel, isize point) {
    const int32_t *row = (const int32_t *)argmax->data + voxel * argmax->stride[0];
    vec_int32 winner = {0};
    if (argmax->stride[1] == 1 && argmax->shape[1] - channel >= LANES)
        memcpy(&winner, row + channel, sizeof winner);
    else
        for (isize lane = 0; lane < imin(LANES, argmax->shape[1] - channel); lane++)
            winner[lane] = row[(channel + lane) * argmax->stride[1]];
    return __builtin_convertvector(winner == (int32_t)point, vec_mask);
}

// What the gradient needs of a hit.
typedef struct {
    const real *upstream;
    isize voxel;
    int32_t point, divisor;
} hit_source;

typedef struct {
    pool_job pool;
    hit_source *sources;
    isize *keys;
    buckets by_group;
    double *totals; // a group's for each worker
} gradient_job;

static void describe_hits(const void *context, range voxels, int worker) {
    const gradient_job *job = context;
    const tensor *pooled = &job->pool.args->pooled;
    isize box = 0;
    for (isize voxel = voxels.begin; voxel < voxels.end; voxel++) {
        const isize cell = cell_of(&job->pool, voxel, 0), per_box = pooled->shape[1];
        if (!in_range(cell - box * per_box, (range){0, per_box}))
            box = cell / per_box;
        const real *upstream = tensor_at(pooled, box, cell - box * per_box, 0, 0);
        const range hits = hits_of(&job->pool, voxel);
        const isize divisor = job->pool.args->reduction == REDUCE_MEAN ? range_size(hits) : 1;
        for (isize hit = hits.begin; hit < hits.end; hit++) {
            const isize point = point_of(&job->pool, hit);
            job->sources[hit] = (hit_source){upstream, voxel, (int32_t)point, (int32_t)divisor};
            job->keys[hit] = (isize)((size_t)point / GROUP);
        }
    }
}

INLINE void add_gradient(const pool_args *args, hit_source hit) {
    const isize channels = args->pooled.shape[2], stride = args->pooled.stride[2];
    real *sum = tensor_at(&args->features, hit.point, 0, 0, 0);
    for (isize c = 0; c < channels; c += LANES) {
        const vec grad = vec_load_first(hit.upstream + c * stride, stride, channels - c);
        const vec share = args->reduction != REDUCE_MAXIMUM
                              ? grad / (real)hit.divisor
                              : vec_keep(won_by(&args->argmax, hit.voxel, c, hit.point), grad);
        vec_store_first(sum + c, 1, channels - c, vec_load_first(sum + c, 1, channels - c) + share);
    }
}

// A group's hits come from all over the output, which no hardware prefetcher follows.
INLINE void prefetch_hit(const pool_args *args, const hit_source *hit) {
    for (isize c = 0; c < imin(args->pooled.shape[2], BLOCK); c += CACHE_LINE / sizeof(real))
        __builtin_prefetch(hit->upstream + c * args->pooled.stride[2]);
    if (args->reduction == REDUCE_MAXIMUM)
        __builtin_prefetch((const int32_t *)args->argmax.data +
                           hit->voxel * args->argmax.stride[0]);
}

static void gather_gradients(const void *context, range groups, int worker) {
    const gradient_job *job = context;
    const pool_args args = *job->pool.args;
    const isize size = GROUP, channels = args.features.shape[1];
    for (isize group = groups.begin; group < groups.end; group++) {
        const range own = clip_range(group * size, (group + 1) * size, args.features.shape[0]);
        long_sums sums = {tensor_at(&args.features, own.begin, 0, 0, 0),
                          job->totals + worker * size * channels, range_size(own) * channels};
        zero_row(sums.sums, sums.count);
        const range listed = bucket_at(&job->by_group, group);
        for (isize i = listed.begin; i < listed.end; i++) {
            const isize *hits = job->by_group.items, last = job->by_group.starts[groups.end] - 1;
            __builtin_prefetch(&job->sources[hits[imin(i + AHEAD + AHEAD, last)]]);
            prefetch_hit(&args, &job->sources[hits[imin(i + AHEAD, last)]]);
            add_gradient(&args, job->sources[hits[i]]);
            if ((i - listed.begin) % LONG_SUM == LONG_SUM - 1)
                carry(&sums);
        }
        settle(&sums);
    }
}

static int count_workers(const pool_args *args, const tensor *written) {
    return parallel_workers(0.2 * (double)(written->shape[0] * written->stride[0]) +
                            (double)args->points.shape[0] * (double)(args->features.shape[1] + 8));
}

static status run_checked(const pool_args *args, int workers, isize count, parallel_body *body) {
    atomic_bool bad_index = false;
    parallel_for(workers, count, body, &(pool_job){args, &bad_index});
    return bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}

status KERNEL(pool_forward)(const pool_args *args, scratch *memory) {
    const isize cells = args->pooled.shape[0] * args->pooled.shape[1];
    return run_checked(args, count_workers(args, &args->pooled), cells, pool_cells);
}

status KERNEL(pool_argmax)(const pool_args *args, scratch *memory) {
    return run_checked(args, count_workers(args, &args->argmax), args->argmax.shape[0],
                       find_winners);
}

status KERNEL(pool_backward)(const pool_args *args, scratch *memory) {
    const isize *shape = args->features.shape, hits = args->points.shape[0];
    const int workers = count_workers(args, &args->features);
    atomic_bool bad_index = false;
    gradient_job job = {{args, &bad_index}};
    const isize groups = ceil_div(shape[0], GROUP);
    job.sources = SCRATCH_ARRAY(memory, hit_source, hits);
    job.keys = SCRATCH_ARRAY(memory, isize, hits);
    job.by_group = reserve_buckets(hits, groups, memory);
    job.totals = SCRATCH_ARRAY(memory, double, shape[1] * GROUP * workers);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(job.keys, -1, (size_t)hits * sizeof *job.keys); // for any that no voxel lists
    parallel_for(parallel_workers(4 * (double)hits), args->cells.shape[0], describe_hits, &job);
    fill_buckets(&job.by_group, job.keys);
    parallel_for(workers, groups, gather_gradients, &job);
    return bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}
