// Furthest point sampling. A block has a cloud, as 512 buckets of consecutive leaves, and knows the
// furthest point of each. Picks depend on each other, but the furthest few points seldom lie near
// each other, so a round makes about seven:
//
// 1. The furthest points of 32 buckets are offered, with a limit on the squares of all others.
// 2. In order of their squares, offers are accepted until one is within the limit, or too near an
//    earlier one. Picking one at a time would give just these. The first is always accepted.
// 3. Each bucket finds which of them come nearer to it than its furthest point's distance.
// 4. Warps measure the buckets that have any.
#include "kernels/neighbours/furthest.h"

#include "primitives/forest_gpu.h"

typedef struct {
    forest trees;
    tensor picks;
    real *squares; // of each place: to the nearest pick, or -1 if it has no point
} furthest_job;

enum { SAMPLERS = 1024 / REAL_WORDS };
enum { BUCKETS = 512, OFFERING_WARPS = BUCKETS / WARP, OFFERS_EACH = WARP / OFFERING_WARPS };

typedef struct {
    point point;
    real square;
} candidate;

#define NO_CANDIDATE ((candidate){NO_POINT, -1})

// Kept apart, and padded, so that the lanes' loads meet in no bank.
typedef struct {
    point points[WARP];
    real squares[WARP + 4];
} candidates;

INLINE candidate candidate_at(const candidates *list, int i) {
    return (candidate){list->points[i], list->squares[i]};
}

INLINE void put(candidates *list, int i, candidate c) {
    list->points[i] = c.point, list->squares[i] = c.square;
}

typedef struct {
    unsigned bucket;
    unsigned picks; // a bit for each of this round's that may change it
} update;

typedef struct {
    candidates furthest[OFFERING_WARPS];   // of each bucket. Neighbours go to different warps.
    real runners_up[OFFERING_WARPS][WARP]; // the greatest square among its other points
    candidates offers, sorted;
    real limits[OFFERING_WARPS];
    bool is_acceptable[WARP];
    update updates[BUCKETS];
    int update_count;
} sampler_memory;

INLINE bool is_further(candidate a, candidate b) {
    return (a.square > b.square) | ((a.square == b.square) & (a.point.index < b.point.index));
}

// True in one lane, or in all if none has a point.
INLINE bool leads_warp(candidate own) {
    const bool is_greatest = own.square == warp_greatest_square(own.square);
    return own.point.index == warp_least(is_greatest ? own.point.index : NOBODY);
}

INLINE void make_offers(sampler_memory *s, int warp) {
    candidate own = candidate_at(&s->furthest[warp], lane_index());
    const real runner_up = s->runners_up[warp][lane_index()];
    UNROLL_ALL
    for (int i = 0; i < OFFERS_EACH; i++)
        if (leads_warp(own))
            put(&s->offers, warp * OFFERS_EACH + i, own), own = NO_CANDIDATE;
    s->limits[warp] = real_max(warp_greatest_square(real_max(own.square, runner_up)), 0);
}

INLINE void judge_offer(const cloud_tree *tree, sampler_memory *s, int offer) {
    const candidate own = candidate_at(&s->offers, offer),
                    other = candidate_at(&s->offers, lane_index());
    const real square = square_between(&tree->points, own.point, &tree->points, other.point);
    const bool is_earlier = is_further(other, own);
    const bool objects = (is_earlier & (square < own.square)) |
                         (own.square <= s->limits[lane_index() % OFFERING_WARPS]);
    const int rank = __builtin_popcount(warp_ballot(is_earlier));
    s->is_acceptable[rank] = (warp_ballot(objects) == 0) | ((rank == 0) & (own.square > 0));
    put(&s->sorted, rank, own);
}

// A thread has a bucket, and its warp first drops the picks that are far from all of its 32.
INLINE void find_updates(sampler_memory *s, const bounds *bucket, const bounds *of_warp,
                         int accepted) {
    const unsigned own = (unsigned)thread_index();
    const candidate pick = candidate_at(&s->sorted, lane_index());
    const real furthest = s->furthest[own % OFFERING_WARPS].squares[own / OFFERING_WARPS];
    const bool is_near =
        square_to_bounds(of_warp, pick.point) < pick.square && lane_index() < accepted;
    unsigned picks = 0;
    for (unsigned near = warp_ballot(is_near); near; near &= near - 1)
        picks |= square_to_bounds(bucket, s->sorted.points[__builtin_ctz(near)]) < furthest
                     ? near & -near
                     : 0;
    if (picks)
        s->updates[__atomic_fetch_add(&s->update_count, 1, __ATOMIC_RELAXED)] =
            (update){own, picks};
}

INLINE void update_bucket(const cloud_tree *tree, real *squares, sampler_memory *s, update task,
                          int span) {
    candidate best = NO_CANDIDATE;
    real runner_up = -1;
    const int begin = (int)task.bucket * span;
    const int end = least(begin + span, tree->leaf_count);
    UNROLL_NONE
    for (int leaf = begin; leaf < end; leaf++) {
        const int place = leaf * WARP + lane_index();
        candidate own = {tree->places[place], squares[place]};
        for (unsigned picks = task.picks; picks; picks &= picks - 1) {
            const point pick = s->sorted.points[__builtin_ctz(picks)];
            own.square =
                real_min(own.square, square_between(&tree->points, own.point, &tree->points, pick));
        }
        squares[place] = own.square;
        runner_up = real_max(runner_up, real_min(own.square, best.square));
        best = is_further(own, best) ? own : best;
    }
    const unsigned warp = task.bucket % OFFERING_WARPS, lane = task.bucket / OFFERING_WARPS;
    const bool leads = leads_warp(best);
    if (leads)
        put(&s->furthest[warp], (int)lane, best);
    s->runners_up[warp][lane] = warp_greatest_square(leads ? runner_up : best.square);
}

INLINE void sample_cloud(const furthest_job *job, cloud_tree tree) {
    sampler_memory *s = block_memory();
    const int thread = thread_index(), warp = thread / WARP, count = (int)job->picks.shape[1];
    const int span = (tree.leaf_count + BUCKETS - 1) / BUCKETS;
    int32_t *picks = (int32_t *)job->picks.data + (isize)block_x() * count;
    real *squares = job->squares + (tree.places - job->trees.places);

    for (int place = thread; place < tree.leaf_count * WARP; place += SAMPLERS)
        squares[place] = tree.places[place].index == NOBODY ? -1 : INFINITY;
    bounds bucket = NO_BOUNDS;
    UNROLL_NONE
    for (int leaf = thread * span; leaf < (thread + 1) * span && leaf < tree.leaf_count; leaf++)
        bucket = joined(bucket, tree.leaves[leaf]);
    const bounds of_warp = joined_over_warp(bucket);
    if (thread < BUCKETS)
        s->updates[thread] = (update){thread, 0};
    if (thread == 0)
        s->update_count = BUCKETS;

    isize done = 0;
    while (done < count) {
        block_barrier();
        for (int i = warp, updates = s->update_count; i < updates; i += SAMPLERS / WARP)
            update_bucket(&tree, squares, s, s->updates[i], span);
        block_barrier();
        if (thread == 0)
            s->update_count = 0;
        if (warp < OFFERING_WARPS)
            make_offers(s, warp);
        block_barrier();
        UNROLL_ALL
        for (int offer = 0; offer < WARP; offer += SAMPLERS / WARP)
            judge_offer(&tree, s, offer + warp);
        block_barrier();
        const unsigned refused = warp_ballot(!s->is_acceptable[lane_index()]);
        const int accepted = refused ? __builtin_ctz(refused) : WARP;
        if (!accepted)
            break;
        if (thread < BUCKETS)
            find_updates(s, &bucket, &of_warp, accepted);
        if (thread < accepted && done + thread < count)
            picks[done + thread] = s->sorted.points[(unsigned)thread % WARP].index;
        done += accepted;
    }
    for (isize i = done + thread; i < count; i += SAMPLERS) // every point coincides with a pick
        picks[i] = done ? picks[0] : 0;
}

GPU_KERNEL(sample_clouds, furthest_job, SAMPLERS, 1) {
    cloud_tree tree = tree_of(&job->trees, block_x());
    if (tree.points.shape[1] <= 3) // in this copy the compiler drops the loops over later axes
        tree.points.shape[1] = 3, sample_cloud(job, tree);
    else
        sample_cloud(job, tree);
}

#ifdef ON_HOST
status KERNEL(furthest_points)(const furthest_args *args, gpu *device) {
    const isize rows = args->points.shape[0];
    const cloud_table clouds = tabulate_clouds(device, &args->clouds, rows, NULL);
    const furthest_job job = {KERNEL(plant_forest)(device, &args->points, clouds), args->picks,
                              GPU_ARRAY(device, real, leaves_before(rows, clouds.count) * WARP)};
    LAUNCH(device, sample_clouds, (gpu_grid){clouds.count}, sizeof(sampler_memory), &job);
    return STATUS_OK;
}
#endif
