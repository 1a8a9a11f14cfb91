#include "primitives/point_tree.h"

#include "primitives/geometry/kd_order.h"
#include "runtime/parallel.h"

typedef struct {
    const tensor *points;
    range rows;
    kd_item *items;
    point_tree *tree;
} planting;

// Bounds `count` things, whose lows and highs are each three rows. NaNs are skipped.
INLINE void set_branch(point_node *nodes, isize branch, const real *lows, const real *highs,
                       const int32_t *indices, int count) {
    point_node *node = &nodes[branch / BRANCHES];
    for (isize axis = 0; axis < 3; axis++) {
        vec low[LEAF_VECS], high[LEAF_VECS];
        for (isize v = 0; v < count / LANES; v++) {
            low[v] = vec_load(lows + axis * count + v * LANES);
            high[v] = -vec_load(highs + axis * count + v * LANES);
        }
        node->low[axis][branch % BRANCHES] = least_of(low, count / LANES)[0];
        node->high[axis][branch % BRANCHES] = -least_of(high, count / LANES)[0];
    }
    int32_t least = INT32_MAX;
    for (int i = 0; i < count; i++)
        least = indices[i] < least ? indices[i] : least;
    node->least_index[branch % BRANCHES] = least;
}

static void pad_branches(point_node *nodes, isize count) {
    point_node *last = &nodes[(count - 1) / BRANCHES];
    for (isize branch = (count - 1) % BRANCHES + 1; branch < BRANCHES; branch++) {
        for (isize axis = 0; axis < 3; axis++) {
            last->low[axis][branch] = INFINITY;
            last->high[axis][branch] = -INFINITY;
        }
        last->least_index[branch] = INT32_MAX;
    }
}

static void fill_leaves(const void *context, range leaves, int worker) {
    const planting *job = context;
    const point_tree *tree = job->tree;
    for (isize leaf = leaves.begin; leaf < leaves.end; leaf++) {
        real *rows = tree->coordinates + leaf * tree->axes * LEAF;
        int32_t *indices = tree->indices + leaf * LEAF;
        const isize used = imin(tree->count - leaf * LEAF, LEAF);
        for (isize i = 0; i < used; i++) {
            const kd_item item = job->items[leaf * LEAF + i];
            indices[i] = item.index;
            UNROLL
            for (isize axis = 0; axis < 3; axis++)
                rows[axis * LEAF + i] = item.at[axis];
            for (isize axis = 3; axis < tree->axes; axis++)
                rows[axis * LEAF + i] =
                    *tensor_at(job->points, job->rows.begin + item.index, axis, 0, 0);
        }
        for (isize i = used; i < LEAF; i++) {
            indices[i] = INT32_MAX;
            for (isize axis = 0; axis < tree->axes; axis++)
                rows[axis * LEAF + i] = NAN;
        }
        set_branch(tree->levels[0], leaf, rows, rows, indices, LEAF);
    }
}

static void build_trees(const void *context, range clouds, int worker) {
    for (isize cloud = clouds.begin; cloud < clouds.end; cloud++) {
        const planting *job = (const planting *)context + cloud;
        point_tree *tree = job->tree;
        isize count = 0;
        for (isize i = 0; i < range_size(job->rows); i++) {
            const probe p = probe_of(job->points, job->rows.begin + i);
            job->items[count] = (kd_item){{p.at[0][0], p.at[1][0], p.at[2][0]}, (int32_t)i};
            count += p.is_finite;
        }
        tree->count = count;
        KERNEL(kd_order)(job->items, job->items + count, count, LEAF);
        isize branches = leaves_for(count);
        parallel_for(parallel_workers((double)(count * tree->axes)), branches, fill_leaves, job);
        pad_branches(tree->levels[0], branches);
        for (; branches > BRANCHES; tree->top++) {
            point_node *below = tree->levels[tree->top];
            branches = ceil_div(branches, BRANCHES);
            point_node *above = tree->levels[tree->top + 1] = below + branches;
            for (isize b = 0; b < branches; b++)
                set_branch(above, b, (const real *)below[b].low, (const real *)below[b].high,
                           below[b].least_index, BRANCHES);
            pad_branches(above, branches);
        }
    }
}

point_tree *KERNEL(build_point_trees)(const tensor *points, const tensor *ends, scratch *memory) {
    const isize clouds = ends->shape[0], axes = imax(points->shape[1], 3);
    point_tree *trees = SCRATCH_ARRAY(memory, point_tree, clouds);
    planting *jobs = SCRATCH_ARRAY(memory, planting, clouds);
    for (isize cloud = 0; cloud < clouds && !memory->exhausted; cloud++) {
        const range rows = cloud_of(ends, cloud, points->shape[0]);
        const isize count = range_size(rows), places = leaves_for(count) * LEAF;
        trees[cloud] =
            (point_tree){axes, .coordinates = SCRATCH_ARRAY(memory, real, places * axes),
                         .indices = SCRATCH_ARRAY(memory, int32_t, places),
                         .levels = {SCRATCH_ARRAY(memory, point_node, nodes_for(count))}};
        jobs[cloud] =
            (planting){points, rows, SCRATCH_ARRAY(memory, kd_item, 2 * count), &trees[cloud]};
    }
    if (memory->exhausted)
        return NULL;
    // With fewer clouds than threads, the loops within each one use them.
    const int workers = parallel_workers(20 * (double)points->shape[0]);
    parallel_for(clouds < workers ? 1 : workers, clouds, build_trees, jobs);
    return trees;
}
