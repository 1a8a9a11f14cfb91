// One kernel zeroes the output and marks the points near each box, a bit for each.
// In the next, a block takes one box's marked points in order, a chunk at a time, groups them by
// voxel in block memory, and pools each voxel's run. No memory follows max_pts_per_voxel.
#include "kernels/points/roiaware_gpu.h"

INLINE isize volume_of(const roiaware_args *args) {
    return args->pooled.shape[1] * args->pooled.shape[2] * args->pooled.shape[3];
}

typedef struct {
    roiaware_args args;
    int sharer_bits; // 2^sharer_bits threads share the channels of a voxel
    range boxes;     // of this batch
    isize sets;      // of points
    words4 *marks;   // (boxes, sets): the points near each box
    double *sums;    // (boxes, X * Y * Z, C): what a mean carries from one chunk to the next
    int zeroers;     // blocks
} pool_job;

enum { MARKERS = 256, MARKED_WORDS = MARKERS / WARP, BOXES_EACH = SET / WARP };

INLINE void zero_outputs(const roiaware_args *args, isize thread, isize threads) {
    const isize cells = args->rois.shape[0] * volume_of(args);
    zero_together(args->pooled.data, cells * args->pooled.shape[4] * (isize)sizeof(real), thread,
                  threads);
    zero_together(args->counts, cells * (isize)sizeof(int32_t), thread, threads);
    zero_together(args->holders, args->points.shape[0] * (isize)sizeof(words4), thread, threads);
}

// The first blocks only zero. Each other has 256 points and 128 boxes, and its threads 32 and 4 of
// them.
GPU_KERNEL(mark_near_points, pool_job, MARKERS, 4) {
    const roiaware_args *args = &job->args;
    const int thread = thread_index(), word = thread % MARKED_WORDS;
    if (block_x() < job->zeroers) {
        zero_outputs(args, block_x() * MARKERS + thread, job->zeroers * MARKERS);
        return;
    }
    const unsigned block = block_x() - job->zeroers, tiles = (unsigned)(job->sets * SET / MARKERS);
    const isize first_box = job->boxes.begin + (isize)(block / tiles) * SET + thread / MARKED_WORDS;
    const isize point = (isize)(block % tiles) * MARKERS + thread, step = args->points.stride[1];
    real4(*points)[MARKED_WORDS] = block_memory(), own = {__builtin_nanf("")}, circles[BOXES_EACH];
    if (point < args->points.shape[0]) {
        const real *row = row_of(&args->points, point);
        own = (real4){row[0], row[step], row[2 * step]};
    }
    slab slabs[BOXES_EACH];
    UNROLL_ALL
    for (int k = 0; k < BOXES_EACH; k++) {
        const real *row = row_of(&args->rois, imin(first_box + k * WARP, job->boxes.end - 1));
        circles[k] = circle_around(row, args->rois.stride[1]);
        slabs[k] = slab_around(row, args->rois.stride[1], args->z_at_centre);
    }
    points[lane_index()][thread / WARP] = own;
    block_barrier();

    unsigned near[BOXES_EACH] = {0};
    UNROLL_BY(4)
    for (int i = 0; i < WARP; i++) {
        const real4 at = points[i][word];
        UNROLL_ALL
        for (int k = 0; k < BOXES_EACH; k++)
            near[k] |= is_near(circles[k], at[0], at[1]) && is_level(slabs[k], at[2]) ? 1U << i : 0;
    }
    UNROLL_ALL
    for (int k = 0; k < BOXES_EACH; k++) {
        unsigned *marks =
            (unsigned *)(job->marks + (first_box + k * WARP - job->boxes.begin) * job->sets);
        if (first_box + k * WARP < job->boxes.end)
            marks[block % tiles * MARKED_WORDS + word] = near[k];
    }
}

enum {
    CHUNK = 1024,
    AT_ONCE = 4
}; // points: of a block, and whose features a thread loads together

// The points that one warp has in one voxel. Groups whose voxels share a bucket form a list.
typedef struct {
    int voxel;
    int16_t size, next;
} point_group;

// The points that a voxel keeps of one chunk, after `before` of earlier ones.
typedef struct {
    int voxel, before, start, size;
} voxel_run;

typedef struct {
    box own;
    grid_axis grid[3];
    int by_warp[WARP], marked_before[CHUNK]; // each thread's set
    int buckets[CHUNK];
    point_group groups[CHUNK]; // at the first thread of each
    int16_t run_of[CHUNK];     // at the first thread in each voxel
    int claimed;               // runs in the high half, and their points in the low
    voxel_run runs[CHUNK];
    int points[CHUNK];
} box_memory;

// -1 outside the box.
INLINE int voxel_of(const roiaware_args *args, const box_memory *s, isize point) {
    const placement place = place_point_in(&s->own, &args->points, point);
    if (!place.is_inside[0])
        return -1;
    int voxel = 0;
    UNROLL_ALL
    for (int axis = 0; axis < 3; axis++)
        voxel = voxel * (int)args->pooled.shape[axis + 1] +
                voxel_along(s->grid[axis], place.local[axis])[0];
    return voxel;
}

INLINE int32_t *list_of(const roiaware_args *args, isize box, int voxel) {
    return args->lists + (box * volume_of(args) + voxel) * (1 + args->cap);
}

// Lists each voxel's points in the order of their threads, up to the cap, and returns the number of
// runs. The atomics decide only where a run lies.
INLINE int form_runs(const roiaware_args *args, box_memory *s, isize box, int point, int voxel,
                     bool is_first) {
    const int thread = thread_index(), warp_start = thread - lane_index();
    const unsigned group = warp_match(voxel), bucket = (unsigned)voxel % CHUNK;
    int rank = __builtin_popcount(group & lanes_below()), size = 0, first = thread;
    if (voxel >= 0 && rank == 0)
        s->groups[thread] = (point_group){
            voxel, (int16_t)__builtin_popcount(group),
            (int16_t)__atomic_exchange_n(&s->buckets[bucket], thread, __ATOMIC_RELAXED)};
    block_barrier();

    for (int at = voxel < 0 ? -1 : s->buckets[bucket]; at >= 0; at = s->groups[at].next) {
        if (s->groups[at].voxel == voxel) {
            size += s->groups[at].size;
            rank += at < warp_start ? s->groups[at].size : 0;
            first = at < first ? at : first;
        }
    }
    if (voxel >= 0 && rank == 0) {
        int32_t *count = args->counts + box * volume_of(args) + voxel;
        const int before = is_first ? 0 : *count, kept = (int)imin(size, args->cap - before);
        const int claim = __atomic_fetch_add(&s->claimed, 1 << 16 | kept, __ATOMIC_RELAXED);
        s->run_of[thread] = (int16_t)(claim >> 16);
        s->runs[claim >> 16] = (voxel_run){voxel, before, claim & 0xffff, kept};
        *count = before + kept;
        if (args->lists)
            *list_of(args, box, voxel) = before + kept;
    }
    block_barrier();

    const int runs = s->claimed >> 16;
    if (voxel >= 0 && rank < s->runs[s->run_of[first]].size) {
        const voxel_run *run = &s->runs[s->run_of[first]];
        s->points[run->start + rank] = point;
        if (args->lists)
            list_of(args, box, voxel)[1 + run->before + rank] = point;
        __atomic_fetch_or(args->holders + (isize)point * HOLDER_WORDS + box % SET / WARP,
                          1U << box % WARP, __ATOMIC_RELAXED);
    }
    s->buckets[thread] = -1;
    block_barrier();
    if (thread == 0)
        s->claimed = 0;
    return runs;
}

// Four channels of AT_ONCE points of a run. Beyond the end of either, the last repeats.
INLINE void load_features(const tensor *features, const int *points, int left, isize channel,
                          int point[AT_ONCE], real values[AT_ONCE][4]) {
    UNROLL_ALL
    for (int i = 0; i < AT_ONCE; i++) {
        point[i] = points[i < left ? i : left - 1];
        UNROLL_ALL
        for (int c = 0; c < 4; c++)
            values[i][c] =
                row_of(features,
                       point[i])[imin(channel + c, features->shape[1] - 1) * features->stride[1]];
    }
}

INLINE void pool_maximum(const roiaware_args *args, voxel_run run, const int *points, isize cell,
                         isize channel) {
    const isize channels = args->features.shape[1], at = cell * channels + channel;
    real *pooled = (real *)args->pooled.data + at, best[4], values[AT_ONCE][4];
    int winner[4], point[AT_ONCE];
    UNROLL_ALL
    for (int c = 0; c < 4; c++) {
        best[c] = run.before && channel + c < channels ? pooled[c] : -__builtin_inff();
        winner[c] = run.before ? -1 : points[0];
    }
    for (int done = 0; done < run.size; done += AT_ONCE) {
        load_features(&args->features, points + done, run.size - done, channel, point, values);
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            UNROLL_ALL
        for (int c = 0; c < 4; c++)
            if (beats(values[i][c], best[c]))
                best[c] = values[i][c], winner[c] = point[i];
    }
    UNROLL_ALL
    for (int c = 0; c < 4; c++) {
        if (channel + c < channels && winner[c] >= 0) {
            pooled[c] = best[c];
            args->winners[at + c] = winner[c];
        }
    }
}

INLINE void pool_mean(const pool_job *job, voxel_run run, const int *points, isize cell,
                      isize channel, bool is_last) {
    const roiaware_args *args = &job->args;
    const isize channels = args->features.shape[1];
    double *carried = job->sums + (cell - job->boxes.begin * volume_of(args)) * channels + channel,
           sums[4];
    real values[AT_ONCE][4];
    int point[AT_ONCE];
    UNROLL_ALL
    for (int c = 0; c < 4; c++)
        sums[c] = run.before && channel + c < channels ? carried[c] : 0;
    for (int done = 0; done < run.size; done += AT_ONCE) {
        load_features(&args->features, points + done, run.size - done, channel, point, values);
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            UNROLL_ALL
        for (int c = 0; c < 4; c++)
            sums[c] += done + i < run.size ? values[i][c] : 0;
    }
    UNROLL_ALL
    for (int c = 0; c < 4; c++) {
        if (channel + c < channels) {
            ((real *)args->pooled.data)[cell * channels + channel + c] =
                (real)(sums[c] / (run.before + run.size));
            if (!is_last)
                carried[c] = sums[c];
        }
    }
    if (channel == 0)
        args->winners[cell] = points[run.size - 1];
}

INLINE void pool_runs(const pool_job *job, const box_memory *s, isize box, int runs, bool is_last) {
    const int sharers = 1 << job->sharer_bits;
    for (int i = thread_index() >> job->sharer_bits; i < runs; i += CHUNK >> job->sharer_bits) {
        const voxel_run run = s->runs[i];
        const isize cell = box * volume_of(&job->args) + run.voxel;
        for (isize channel = 4 * (thread_index() & (sharers - 1));
             run.size && channel < job->args.features.shape[1]; channel += 4 * sharers) {
            if (job->args.is_mean)
                pool_mean(job, run, s->points + run.start, cell, channel, is_last);
            else
                pool_maximum(&job->args, run, s->points + run.start, cell, channel);
        }
    }
}

INLINE void prepare_box(const roiaware_args *args, box_memory *s, isize index, int axis) {
    const real *row = row_of(&args->rois, index);
    const isize *shape = args->pooled.shape, voxels = axis == 0   ? shape[1]
                                                      : axis == 1 ? shape[2]
                                                                  : shape[3];
    const box own = box_at(args, index);
    const double rims = axis < 2 ? 2 * args->rim : 0;
    s->grid[axis] = grid_along(axis, row[(3 + axis) * args->rois.stride[1]] - rims, voxels);
    if (axis == 0)
        s->own = own, s->claimed = 0;
}

GPU_KERNEL(pool_boxes, pool_job, CHUNK, 1) {
    const roiaware_args *args = &job->args;
    box_memory *s = block_memory();
    const int thread = thread_index();
    const isize box = job->boxes.begin + block_x();
    s->buckets[thread] = -1;
    if (thread >= CHUNK - 3) // the last threads seldom have a set to load
        prepare_box(args, s, box, CHUNK - 1 - thread);
    for (isize first_set = 0; first_set < job->sets; first_set += CHUNK) {
        const words4 *sets = job->marks + block_x() * job->sets + first_set;
        const int own = first_set + thread < job->sets ? members_of(sets[thread]) : 0;
        const block_sum marked = sum_over_block(own, s->by_warp, CHUNK);
        s->marked_before[thread] = marked.before;
        block_barrier();
        for (int done = 0; done < marked.total; done += CHUNK) {
            int point = 0, voxel = -1;
            if (done + thread < marked.total) {
                point = (int)first_set * SET +
                        member_among(sets, s->marked_before, CHUNK, done + thread);
                voxel = voxel_of(args, s, point);
            }
            const int runs = form_runs(args, s, box, point, voxel, first_set == 0 && done == 0);
            pool_runs(job, s, box, runs,
                      first_set + CHUNK >= job->sets && done + CHUNK >= marked.total);
        }
    }
}

#ifdef ON_HOST
enum { MOST_MARKS = 1 << 27 }; // bits for a batch of boxes, unless 128 boxes need more
enum { ZEROERS = 2 };          // blocks for each processor

status KERNEL(roiaware_forward)(const roiaware_args *args, gpu *device) {
    const isize boxes = args->rois.shape[0], volume = volume_of(args),
                channels = args->features.shape[1];
    const isize tiles = imax(ceil_div(args->points.shape[0], MARKERS), 1);
    const isize batch = imin(round_up(MOST_MARKS / (tiles * MARKERS) + 1, SET), boxes);
    pool_job job = {*args, bits_to_share(ceil_div(channels, 4)), .sets = tiles * MARKERS / SET};
    job.marks = GPU_ARRAY(device, words4, batch * job.sets);
    if (args->is_mean)
        job.sums = GPU_ARRAY(device, double, batch * volume * channels);
    if (args->lists) {
        gpu_zero(device, args->lists, boxes * volume * (1 + args->cap) * (isize)sizeof(int32_t));
        gpu_fill(device, args->winners, 0xff,
                 boxes * volume * (args->is_mean ? 1 : channels) * (isize)sizeof(int32_t));
    }
    if (boxes == 0)
        gpu_zero(device, args->holders, args->points.shape[0] * (isize)sizeof(words4));
    for (isize first = 0; first < boxes; first += batch) {
        job.boxes = clip_range(first, first + batch, boxes);
        job.zeroers = first == 0 ? ZEROERS * (int)device->processors : 0;
        const isize markers = tiles * ceil_div(range_size(job.boxes), SET);
        LAUNCH(device, mark_near_points, (gpu_grid){job.zeroers + markers}, MARKERS * sizeof(real4),
               &job);
        LAUNCH(device, pool_boxes, (gpu_grid){range_size(job.boxes)}, sizeof(box_memory), &job);
    }
    return STATUS_OK;
}
#endif
