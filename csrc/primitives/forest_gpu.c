// forest_gpu.h has the method.
#include "primitives/forest_gpu.h"

enum { BUILDERS = 1024, AT_ONCE = 4, OUTLIERS = 3 };
enum {
    SIDE_BITS = 6,
    SIDE = 1 << SIDE_BITS,
    CELLS = 2 * SIDE * SIDE,
    CELLS_EACH = CELLS / BUILDERS
};

typedef struct {
    int starts[CELLS];
    bounds by_warp[WARP];
    int sums[WARP];
} builder_memory;

// Two squares of cells, side by side along the longest axis.
typedef struct {
    int axis[2];
    real low[2], scale[2];
} cell_grid;

INLINE real along(const real values[3], int axis) {
    return axis == 0 ? values[0] : axis == 1 ? values[1] : values[2];
}

// The least of the lanes' values but for a few.
INLINE real nearly_least(real value) {
    for (int i = 0; i < OUTLIERS; i++)
        if (lane_index() == __builtin_ctz(warp_ballot(value == warp_least_real(value))))
            value = INFINITY;
    return warp_least_real(value);
}

// From each warp's. A far point would put all others into one cell, so a large cloud's leave out
// the furthest few warps, whose points join the outer cells.
INLINE bounds usual_bounds(bounds own, int points) {
    if (points < AT_ONCE * BUILDERS)
        return joined_over_warp(own);
    UNROLL_ALL
    for (int axis = 0; axis < 3; axis++)
        own.low[axis] = nearly_least(own.low[axis]),
        own.high[axis] = -nearly_least(-own.high[axis]);
    return own;
}

INLINE cell_grid grid_over(bounds b) {
    const real sides[3] = {b.high[0] - b.low[0], b.high[1] - b.low[1], b.high[2] - b.low[2]};
    const int first = sides[0] >= real_max(sides[1], sides[2]) ? 0 : sides[1] >= sides[2] ? 1 : 2;
    const int second =
        (first + (along(sides, (first + 1) % 3) >= along(sides, (first + 2) % 3) ? 1 : 2)) % 3;
    return (cell_grid){{first, second},
                       {along(b.low, first), along(b.low, second)},
                       {2 * SIDE / along(sides, first), SIDE / along(sides, second)}};
}

INLINE int cell_of(const cell_grid *grid, point p) {
    const real x = (along(p.at, grid->axis[0]) - grid->low[0]) * grid->scale[0];
    const real y = (along(p.at, grid->axis[1]) - grid->low[1]) * grid->scale[1];
    return (int)real_min(real_max(x, 0), 2 * SIDE - 1) * SIDE +
           (int)real_min(real_max(y, 0), SIDE - 1);
}

// The cell that the curve has reached after this many steps. Each pair of their bits picks a
// quadrant.
INLINE int cell_on_curve(int steps) {
    int x = steps >> 2 * SIDE_BITS, y = 0, is_swapped = 0, is_flipped = 0;
    UNROLL_ALL
    for (int level = SIDE_BITS - 1; level >= 0; level--) {
        const int right = steps >> (2 * level + 1) & 1, up = (steps >> 2 * level & 1) ^ right;
        x = 2 * x + ((is_swapped ? up : right) ^ is_flipped);
        y = 2 * y + ((is_swapped ? right : up) ^ is_flipped);
        is_swapped ^= !up, is_flipped ^= right & !up;
    }
    return x * SIDE + y;
}

// A thread's next points, all loaded before any is used.
INLINE void load_points(const tensor *cloud, int first, point own[AT_ONCE]) {
    UNROLL_ALL
    for (int i = 0; i < AT_ONCE; i++) {
        const int index = first + i * BUILDERS + thread_index();
        own[i] = index < (int)cloud->shape[0] ? point_of(cloud, index) : NO_POINT;
    }
    UNROLL_ALL
    for (int i = 0; i < AT_ONCE; i++)
        own[i].index = is_finite(cloud, own[i]) ? own[i].index : NOBODY;
}

// A counting sort. Returns the number of places that it fills.
INLINE int sort_by_cell(const cloud_tree *tree, builder_memory *s) {
    const int thread = thread_index(), count = (int)tree->points.shape[0];
    point own[AT_ONCE];
    bounds whole = NO_BOUNDS;
    for (int first = 0; first < count; first += AT_ONCE * BUILDERS) {
        load_points(&tree->points, first, own);
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            whole = joined(whole, bounds_of(own[i]));
    }
    whole = joined_over_warp(whole);
    if (lane_index() == 0)
        s->by_warp[thread / WARP] = whole;
    UNROLL_ALL
    for (int i = 0; i < CELLS_EACH; i++)
        s->starts[i * BUILDERS + thread] = 0;
    block_barrier();

    const cell_grid grid = grid_over(usual_bounds(s->by_warp[lane_index()], count));
    for (int first = 0; first < count; first += AT_ONCE * BUILDERS) {
        load_points(&tree->points, first, own);
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            if (own[i].index != NOBODY)
                __atomic_fetch_add(&s->starts[cell_of(&grid, own[i])], 1, __ATOMIC_RELAXED);
    }
    block_barrier();

    int cells[CELLS_EACH], sizes[CELLS_EACH], size = 0;
    UNROLL_ALL
    for (int i = 0; i < CELLS_EACH; i++) {
        cells[i] = cell_on_curve(thread * CELLS_EACH + i);
        size += sizes[i] = s->starts[cells[i]];
    }
    block_sum sum = sum_over_block(size, s->sums, BUILDERS);
    UNROLL_ALL
    for (int i = 0; i < CELLS_EACH; i++)
        s->starts[cells[i]] = sum.before, sum.before += sizes[i];
    block_barrier();

    for (int first = 0; first < count; first += AT_ONCE * BUILDERS) {
        load_points(&tree->points, first, own);
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            if (own[i].index != NOBODY)
                tree->places[__atomic_fetch_add(&s->starts[cell_of(&grid, own[i])], 1,
                                                __ATOMIC_RELAXED)] = own[i];
    }
    return sum.total;
}

GPU_KERNEL(build_trees, forest, BUILDERS, 1) {
    const cloud_tree tree = tree_of(job, block_x());
    const int warp = thread_index() / WARP, lane = lane_index(),
              filled = sort_by_cell(&tree, block_memory());
    for (int place = filled + thread_index(); place < tree.leaf_count * WARP; place += BUILDERS)
        tree.places[place] = NO_POINT;
    block_barrier();
    for (int first = warp * AT_ONCE; first < tree.leaf_count; first += BUILDERS / WARP * AT_ONCE) {
        point own[AT_ONCE];
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            own[i] = tree.places[(first + i < tree.leaf_count ? first + i : first) * WARP + lane];
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++) {
            const bounds all = joined_over_warp(bounds_of(own[i]));
            if (lane == 0 && first + i < tree.leaf_count)
                tree.leaves[first + i] = all;
        }
    }
    block_barrier();
    for (int node = warp; node < tree.node_count; node += BUILDERS / WARP) {
        const int leaf = node * WARP + lane;
        const bounds all = joined_over_warp(leaf < tree.leaf_count ? tree.leaves[leaf] : NO_BOUNDS);
        if (lane == 0)
            tree.nodes[node] = all;
    }
}

#ifdef ON_HOST
forest KERNEL(plant_forest)(gpu *device, const tensor *points, cloud_table clouds) {
    const isize leaves = leaves_before(points->shape[0], clouds.count);
    const forest trees = {*points, clouds, GPU_ARRAY(device, point, leaves * WARP),
                          GPU_ARRAY(device, bounds, leaves),
                          GPU_ARRAY(device, bounds, nodes_before(points->shape[0], clouds.count))};
    LAUNCH(device, build_trees, (gpu_grid){clouds.count}, sizeof(builder_memory), &trees);
    return trees;
}
#endif
