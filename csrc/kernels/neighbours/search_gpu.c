// Nearest neighbours and balls. A warp answers a query, and keeps the best 32 so far in order
// across its lanes. It takes nodes, leaves and points best first, while they can beat the worst on
// its list. A ball is the same search, with every square inside it counting as 0, so that the
// lowest indices win. Longer lists take a search for each 32.
#include "kernels/neighbours/search.h"

#include "primitives/forest_gpu.h"

typedef struct {
    forest trees;
    search_args args;
    cloud_table askers;
    int *fullest;
    real inner, outer; // squared radii
} search_job;

typedef struct {
    real square;
    int index;
} neighbour;

typedef struct {
    const search_job *job;
    bool is_ball;
    cloud_tree tree;
    tensor queries;
    point query;
    neighbour after; // the last of the search before
    neighbour own, worst;
    int size;
} search;

INLINE bool is_before(neighbour a, neighbour b) {
    return (a.square < b.square) | ((a.square == b.square) & (a.index < b.index));
}

INLINE neighbour neighbour_if(const search *s, bool counts, real square, int index) {
    return (neighbour){s->is_ball ? 0 : counts ? square : INFINITY, counts ? index : NOBODY};
}

INLINE neighbour listed_at(const search *s, int lane) {
    return (neighbour){s->is_ball ? 0 : warp_get_real(s->own.square, lane),
                       warp_get(s->own.index, lane)};
}

// Removes the best of the lanes' offers, unless it is no better than the worst on the list.
INLINE bool take_best(const search *s, neighbour *offer, neighbour *best) {
    if (!warp_ballot(is_before(*offer, s->worst)))
        return false;
    best->square = s->is_ball ? 0 : warp_least_real(offer->square);
    best->index = warp_least(offer->square == best->square ? offer->index : NOBODY);
    *offer = neighbour_if(s, offer->index != best->index, offer->square, offer->index);
    return true;
}

INLINE bool is_in_ball(const search *s, real square) {
    return (square == 0) | ((square >= s->job->inner) & (square < s->job->outer));
}

INLINE void search_leaf(search *s, int leaf) {
    const point own = s->tree.places[leaf * WARP + lane_index()];
    const real square = square_between(&s->tree.points, own, &s->queries, s->query);
    const bool counts = s->is_ball ? is_in_ball(s, square) : square < INFINITY;
    const bool is_new = is_before(s->after, neighbour_if(s, true, square, own.index));
    neighbour offer = neighbour_if(s, counts & is_new, square, own.index), best;
    while (take_best(s, &offer, &best)) {
        const neighbour below = listed_at(s, lane_index() - 1);
        if (is_before(best, s->own))
            s->own = lane_index() > 0 && is_before(best, below) ? below : best;
        s->worst = listed_at(s, s->size - 1);
    }
}

// The best that any point within this lane's one of 32 bounds can be.
INLINE neighbour best_case(const search *s, const bounds *all, int first, int count) {
    if (first + lane_index() >= count)
        return neighbour_if(s, false, 0, 0);
    const bounds own = all[first + lane_index()];
    const real square = square_to_bounds(&own, s->query);
    return neighbour_if(s, s->is_ball ? square <= s->job->outer : square < INFINITY, square,
                        own.least_index);
}

// The lane of the best offer, which is then removed, or -1.
INLINE int take_branch(const search *s, neighbour *offer) {
    const int index = offer->index;
    neighbour best;
    return take_best(s, offer, &best) ? __builtin_ctz(warp_ballot(index == best.index)) : -1;
}

INLINE void search_tree(search *s) {
    for (int first_node = 0; first_node < s->tree.node_count; first_node += WARP) {
        neighbour nodes = best_case(s, s->tree.nodes, first_node, s->tree.node_count);
        for (int node = take_branch(s, &nodes); node >= 0; node = take_branch(s, &nodes)) {
            const int first_leaf = (first_node + node) * WARP;
            neighbour leaves = best_case(s, s->tree.leaves, first_leaf, s->tree.leaf_count);
            for (int leaf = take_branch(s, &leaves); leaf >= 0; leaf = take_branch(s, &leaves))
                search_leaf(s, first_leaf + leaf);
        }
    }
}

enum { SEARCHERS = 128, QUERIES = SEARCHERS / WARP };

INLINE isize query_of_warp(void) {
    return (isize)block_x() * QUERIES + thread_index() / WARP;
}

INLINE search begin_search(const search_job *job, int query, const bool is_ball) {
    return (search){job,
                    is_ball,
                    tree_of(&job->trees, cloud_of_row(job->askers, query)),
                    job->args.queries,
                    point_of(&job->args.queries, query),
                    {0, -1}};
}

// The padding's square is infinite.
INLINE void store_neighbour(const search_args *args, isize at, real square, int index) {
    ((int32_t *)args->indices.data)[at] = square < INFINITY ? index : 0;
    ((real *)args->squares.data)[at] = args->takes_roots ? vec_sqrt(vec_splat(square))[0] : square;
    if (args->matches.data)
        ((int32_t *)args->matches.data)[at] = square < INFINITY ? index : -1;
}

INLINE void answer_query(const search_job *job, const bool is_ball) {
    const search_args *args = &job->args;
    const isize size = args->indices.shape[1], row = query_of_warp();
    if (row >= args->queries.shape[0])
        return;
    search s = begin_search(job, (int)row, is_ball);
    const bool is_valid = is_finite(&s.queries, s.query);
    int found = 0, padding = 0;
    for (isize done = 0; done < size; done += WARP) {
        s.size = (int)imin(size - done, WARP);
        s.own = s.worst = neighbour_if(&s, false, 0, 0);
        if (is_valid && found == done)
            search_tree(&s);
        s.after = s.worst;
        found += __builtin_popcount(warp_ballot(lane_index() < s.size && s.own.index != NOBODY));
        if (is_ball && done == 0 && found)
            padding = warp_get(s.own.index, 0);
        const isize at = row * size + done + lane_index();
        if (lane_index() < s.size && is_ball)
            ((int32_t *)args->indices.data)[at] = s.own.index == NOBODY ? padding : s.own.index;
        else if (lane_index() < s.size)
            store_neighbour(args, at, s.own.square, s.own.index);
    }
    if (is_ball && lane_index() == 0)
        ((int32_t *)args->counts.data)[row] = found;
}

GPU_KERNEL(search_nearest, search_job, SEARCHERS, 8 / REAL_WORDS) {
    answer_query(job, false);
}
GPU_KERNEL(search_balls, search_job, SEARCHERS, 8 / REAL_WORDS) {
    answer_query(job, true);
}

// A bit for each of 32 bounds that the ball meets.
INLINE unsigned branches_met(const search *s, const bounds *all, int first, int count) {
    return warp_ballot(best_case(s, all, first, count).index != NOBODY);
}

GPU_KERNEL(count_in_balls, search_job, SEARCHERS, 8 / REAL_WORDS) {
    const isize row = query_of_warp();
    if (row >= job->args.queries.shape[0])
        return;
    const search s = begin_search(job, (int)row, true);
    const int node_count = is_finite(&s.queries, s.query) ? s.tree.node_count : 0;
    int count = 0;
    for (int first_node = 0; first_node < node_count; first_node += WARP) {
        for (unsigned nodes = branches_met(&s, s.tree.nodes, first_node, node_count); nodes;) {
            const int first_leaf = (first_node + pop_bit(&nodes)) * WARP;
            for (unsigned leaves = branches_met(&s, s.tree.leaves, first_leaf, s.tree.leaf_count);
                 leaves;) {
                const point own =
                    s.tree.places[(first_leaf + pop_bit(&leaves)) * WARP + lane_index()];
                const real square = square_between(&s.tree.points, own, &s.queries, s.query);
                count += __builtin_popcount(warp_ballot(is_in_ball(&s, square)));
            }
        }
    }
    if (lane_index() == 0) {
        ((int32_t *)job->args.counts.data)[row] = count;
        atomic_max(job->fullest, count);
    }
}

enum { FEW_NEIGHBOURS = 3, FEW_POINTS = 1024, AT_ONCE = 4 };

// A few neighbours in a small cloud are found sooner by a thread for each query, which measures
// every point.
GPU_KERNEL(scan_for_nearest, search_job, SEARCHERS, 8 / REAL_WORDS) {
    point *points = block_memory();
    const int count = job->trees.clouds.rows_each, asking = job->askers.rows_each;
    const int tiles = (asking + SEARCHERS - 1) / SEARCHERS, cloud = block_x() / tiles;
    const int query = block_x() % tiles * SEARCHERS + thread_index(), row = cloud * asking + query;
    const tensor known = rows_in(&job->args.points, cloud * count, (cloud + 1) * count);
    const point own = query < asking ? point_of(&job->args.queries, row) : NO_POINT;
    for (int i = thread_index(); i < round_up(count, AT_ONCE); i += SEARCHERS)
        points[i] = i < count ? point_of(&known, i) : NO_POINT;
    block_barrier();

    neighbour list[FEW_NEIGHBOURS] = {{INFINITY}, {INFINITY}, {INFINITY}};
    for (int first = 0; first < count; first += AT_ONCE) {
        real squares[AT_ONCE];
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            squares[i] = square_in_three_axes(points[first + i], own);
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++) {
            const neighbour found = {squares[i], first + i};
            if (found.square < list[2].square) {
                const bool beats_first = found.square < list[0].square;
                const bool beats_second = found.square < list[1].square;
                list[2] = beats_second ? list[1] : found;
                list[1] = beats_first ? list[0] : beats_second ? found : list[1];
                list[0] = beats_first ? found : list[0];
            }
        }
    }
    const isize size = job->args.indices.shape[1];
    UNROLL_ALL
    for (int k = 0; k < FEW_NEIGHBOURS; k++)
        if (query < asking && k < size)
            store_neighbour(&job->args, row * size + k, list[k].square, list[k].index);
}

#ifdef ON_HOST
// Wrong sizes of stacked clouds set the status, if there is a word for it.
static search_job plan_search(gpu *device, const search_args *args, int32_t *result) {
    const real inner = (real)args->min_radius, outer = (real)args->radius;
    return (search_job){
        .trees.clouds = tabulate_clouds(device, &args->point_clouds, args->points.shape[0], result),
        .args = *args,
        .askers = tabulate_clouds(device, &args->query_clouds, args->queries.shape[0], result),
        .inner = inner * inner,
        .outer = outer * outer};
}

// The host waits only for the sizes of stacked clouds.
static status plan_checked_search(gpu *device, const search_args *args, search_job *job) {
    int32_t *result =
        args->point_clouds.sizes.data && !args->was_counted ? gpu_status_word(device) : NULL;
    *job = plan_search(device, args, result);
    return gpu_await_status(device, result);
}

static void search_forest(gpu *device, gpu_kernel *kernel, search_job *job) {
    const isize queries = job->args.queries.shape[0];
    if (queries == 0)
        return;
    job->trees = KERNEL(plant_forest)(device, &job->args.points, job->trees.clouds);
    gpu_launch(device, kernel, (gpu_grid){ceil_div(queries, QUERIES)}, 0, job);
}

status KERNEL(find_nearest)(const search_args *args, gpu *device) {
    search_job job;
    const status checked = plan_checked_search(device, args, &job);
    if (checked != STATUS_OK)
        return checked;
    const cloud_table clouds = job.trees.clouds;
    if (!clouds.starts && !job.askers.starts && clouds.rows_each <= FEW_POINTS &&
        args->indices.shape[1] <= FEW_NEIGHBOURS && args->points.shape[1] <= 3)
        LAUNCH(device, scan_for_nearest,
               (gpu_grid){clouds.count * ceil_div(job.askers.rows_each, SEARCHERS)},
               round_up(clouds.rows_each, AT_ONCE) * (isize)sizeof(point), &job);
    else
        search_forest(device, &search_nearest_kernel, &job);
    return STATUS_OK;
}

static status count_balls(gpu *device, const search_args *args) {
    struct {
        int32_t result, fullest;
    } found = {0};
    int32_t *words = GPU_ARRAY(device, int32_t, 2);
    gpu_zero(device, words, sizeof found);
    search_job job = plan_search(device, args, words);
    job.fullest = words ? words + 1 : NULL;
    search_forest(device, &count_in_balls_kernel, &job);
    gpu_fetch(device, &found, words, sizeof found);
    *args->fullest = found.fullest;
    return (status)found.result;
}

status KERNEL(find_in_balls)(const search_args *args, gpu *device) {
    if (!args->indices.data)
        return count_balls(device, args);
    search_job job;
    const status checked = plan_checked_search(device, args, &job);
    if (checked == STATUS_OK)
        search_forest(device, &search_balls_kernel, &job);
    return checked;
}
#endif
