#include "primitives/point_tree.h"

#include "primitives/geometry/kd_order.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

// A tree is at least 1 kB, however small its cloud.
enum { CLOUDS_AT_ONCE = 256 };

typedef struct {
    const tensor *points;
    kd_item *items;
    point_tree *tree;
    atomic_bool has_gaps;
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
                    *tensor_at(job->points, tree->rows.begin + item.index, axis, 0, 0);
        }
        for (isize i = used; i < LEAF; i++) {
            indices[i] = INT32_MAX;
            for (isize axis = 0; axis < tree->axes; axis++)
                rows[axis * LEAF + i] = NAN;
        }
        set_branch(tree->levels[0], leaf, rows, rows, indices, LEAF);
    }
}

// A point that is not finite gets the index -1.
static void read_points(const void *context, range indices, int worker) {
    planting *job = (planting *)context;
    bool all_finite = true;
    for (isize i = indices.begin; i < indices.end; i++) {
        const probe p = probe_of(job->points, job->tree->rows.begin + i);
        job->items[i] =
            (kd_item){{p.at[0][0], p.at[1][0], p.at[2][0]}, p.is_finite ? (int32_t)i : -1};
        all_finite &= p.is_finite;
    }
    if (!all_finite)
        job->has_gaps = true;
}

static isize list_finite_points(planting *job) {
    const isize given = range_size(job->tree->rows);
    parallel_for(parallel_workers(6 * (double)given), given, read_points, job);
    if (!job->has_gaps)
        return given;
    isize count = 0;
    for (isize i = 0; i < given; i++)
        if (job->items[i].index >= 0)
            job->items[count++] = job->items[i];
    return count;
}

static void build_trees(const void *context, range clouds, int worker) {
    for (isize cloud = clouds.begin; cloud < clouds.end; cloud++) {
        planting *job = (planting *)context + cloud;
        point_tree *tree = job->tree;
        const isize count = tree->count = list_finite_points(job);
        KERNEL(kd_order)(job->items, job->items + count, count, LEAF);
        isize branches = leaves_for(count);
        parallel_for(parallel_workers(2 * (double)(count * tree->axes)), branches, fill_leaves,
                     job);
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

static isize nodes_for(isize points) {
    isize nodes = 0, level = leaves_for(points);
    do {
        level = ceil_div(level, BRANCHES);
        nodes += level;
    } while (level > 1);
    return nodes;
}

// `row` is where the first cloud starts, and moves on to where the last one ends.
static forest plant_forest(const tensor *points, const tensor *ends, range clouds, isize *row,
                           scratch *memory) {
    const isize count = range_size(clouds), axes = imax(points->shape[1], 3), first_row = *row;
    point_tree *trees = SCRATCH_ARRAY(memory, point_tree, count);
    forest f = {clouds, trees};
    for (isize i = 0; i < count && !memory->exhausted; i++) {
        const int64_t *end = (const int64_t *)ends->data + (clouds.begin + i) * ends->stride[0];
        const range rows = clip_range(*row, READ_ONCE(end), points->shape[0]);
        trees[i] = (point_tree){axes, rows, .first_leaf = f.leaves, .first_node = f.nodes};
        f.leaves += leaves_for(range_size(rows));
        f.nodes += nodes_for(range_size(rows));
        f.most_points = imax(f.most_points, range_size(rows));
        *row = rows.end;
    }
    real *coordinates = SCRATCH_ARRAY(memory, real, f.leaves * LEAF * axes);
    int32_t *indices = SCRATCH_ARRAY(memory, int32_t, f.leaves *LEAF);
    point_node *nodes = SCRATCH_ARRAY(memory, point_node, f.nodes);
    const void *mark = scratch_mark(memory);
    planting *jobs = SCRATCH_ARRAY(memory, planting, count);
    kd_item *items = SCRATCH_ARRAY(memory, kd_item, 2 * (*row - first_row));
    if (memory->exhausted)
        return f;
    for (isize i = 0; i < count; i++) {
        point_tree *tree = &trees[i];
        tree->coordinates = coordinates + tree->first_leaf * LEAF * axes;
        tree->indices = indices + tree->first_leaf * LEAF;
        tree->levels[0] = nodes + tree->first_node;
        jobs[i] = (planting){points, items + 2 * (tree->rows.begin - first_row), tree};
    }
    // The loops within one cloud gain less from threads than four clouds side by side.
    const int workers = parallel_workers(50 * (double)(f.leaves * LEAF));
    parallel_for(count < imin(workers, 4) ? 1 : workers, count, build_trees, jobs);
    scratch_rewind(memory, mark, NULL);
    return f;
}

const forest *KERNEL(plant_one_tree)(const tensor *points, scratch *memory) {
    forest *one = SCRATCH_ARRAY(memory, forest, 1);
    const tensor ends = list_cloud_ends(&(cloud_sizes){1}, points->shape[0], memory);
    if (!memory->exhausted)
        *one = plant_forest(points, &ends, (range){0, 1}, &(isize){0}, memory);
    return one;
}

status KERNEL(visit_forests)(const tensor *points, const cloud_sizes *sizes, forest_visitor *visit,
                             const void *args, scratch *memory) {
    const tensor ends = list_cloud_ends(sizes, points->shape[0], memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const void *mark = scratch_mark(memory);
    status result = STATUS_OK;
    for (isize first = 0, row = 0; first < sizes->count && result == STATUS_OK;
         first += CLOUDS_AT_ONCE) {
        const range clouds = clip_range(first, first + CLOUDS_AT_ONCE, sizes->count);
        const forest trees = plant_forest(points, &ends, clouds, &row, memory);
        result = memory->exhausted ? STATUS_NO_MEMORY : visit(args, &trees, memory);
        scratch_rewind(memory, mark, NULL);
    }
    return result;
}
