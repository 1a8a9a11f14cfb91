// Furthest point sampling. Each point knows its squared distance to the nearest pick, and each
// branch of the tree its furthest point. A new pick visits only the branches that it comes closer
// to than that, which soon means a few leaves. Picks depend on each other, so a cloud has one
// thread.
//
// Distances are kept negated, so that the furthest is the least, as in the other searches.
#include "kernels/neighbours/furthest.h"

#include "primitives/point_tree.h"
#include "runtime/parallel.h"

typedef struct {
    real remoteness; // infinite for no point
    int32_t index;
} candidate;

typedef struct {
    vec remoteness[NODE_VECS];
    int32_t indices[BRANCHES];
} node_state;

typedef struct {
    const point_tree *tree;
    vec *remoteness;   // (leaves, LEAF_VECS)
    node_state *nodes; // laid out as the tree's
} sampler;

INLINE candidate furthest_of(const vec *remoteness, int vecs, const int32_t *indices) {
    const vec least = least_of(remoteness, vecs);
    return (candidate){least[0],
                       indices[first_by_index(at_most(remoteness, vecs, least), indices)]};
}

INLINE candidate update_leaf(const sampler *s, isize leaf, const probe *pick) {
    vec squares[LEAF_VECS], *own = s->remoteness + leaf * LEAF_VECS;
    measure_leaf(s->tree, leaf, pick, squares);
    UNROLL
    for (int v = 0; v < LEAF_VECS; v++)
        squares[v] = own[v] = vec_max(-squares[v], own[v]);
    return furthest_of(squares, LEAF_VECS, s->tree->indices + leaf * LEAF);
}

static candidate update_node(const sampler *s, int level, isize number, const probe *pick) {
    const point_node *node = &s->tree->levels[level][number];
    node_state *state = &s->nodes[node - s->tree->levels[0]];
    vec squares[NODE_VECS], remoteness[NODE_VECS];
    measure_branches(node, pick, squares);
    unsigned closer = 0;
    UNROLL
    for (int v = 0; v < NODE_VECS; v++) {
        remoteness[v] = state->remoteness[v];
        closer |= vec_bits(-squares[v] > remoteness[v]) << (v * LANES);
    }
    while (closer) {
        const int branch = pop_bit(&closer);
        const isize below = number * BRANCHES + branch;
        const candidate found =
            level ? update_node(s, level - 1, below, pick) : update_leaf(s, below, pick);
        state->indices[branch] = found.index;
        UNROLL
        for (int v = 0; v < NODE_VECS; v++)
            remoteness[v] = vec_select(vec_iota() == (real)(branch - v * LANES),
                                       vec_splat(found.remoteness), remoteness[v]);
    }
    memcpy(state->remoteness, remoteness, sizeof remoteness);
    return furthest_of(remoteness, NODE_VECS, state->indices);
}

// Every point is infinitely far. Returns the first one.
static int32_t start_sampler(const sampler *s) {
    const point_tree *tree = s->tree;
    for (isize place = 0; place < leaves_for(tree->count) * LEAF; place++)
        ((real *)s->remoteness)[place] = place < tree->count ? -INFINITY : INFINITY;
    const isize root = tree->levels[tree->top] - tree->levels[0];
    for (isize n = 0; n <= root; n++) {
        for (int branch = 0; branch < BRANCHES; branch++) {
            const int32_t index = s->nodes[n].indices[branch] =
                tree->levels[0][n].least_index[branch];
            ((real *)s->nodes[n].remoteness)[branch] = index < INT32_MAX ? -INFINITY : INFINITY;
        }
    }
    const node_state *top = &s->nodes[root];
    return tree->count ? furthest_of(top->remoteness, NODE_VECS, top->indices).index : 0;
}

typedef struct {
    const furthest_args *args;
    const forest *forest;
    vec *remoteness;
    node_state *nodes;
} sampling_job;

static void sample_clouds(const void *context, range clouds, int worker) {
    const sampling_job *job = context;
    const isize count = job->args->picks.shape[1];
    for (isize cloud = clouds.begin; cloud < clouds.end; cloud++) {
        const point_tree *tree = &job->forest->trees[cloud];
        const sampler s = {tree, job->remoteness + tree->first_leaf * LEAF_VECS,
                           job->nodes + tree->first_node};
        int32_t *picks =
            (int32_t *)job->args->picks.data + (job->forest->clouds.begin + cloud) * count;
        candidate next = {tree->count ? -INFINITY : 0, start_sampler(&s)};
        for (isize i = 0; i < count; i++) {
            picks[i] = next.index;
            if (next.remoteness < 0) {
                const probe pick = probe_of(&job->args->points, tree->rows.begin + next.index);
                next = update_node(&s, tree->top, 0, &pick);
            }
        }
    }
}

static status sample_forest(const void *context, const forest *trees, scratch *memory) {
    const furthest_args *args = context;
    const sampling_job job = {args, trees, SCRATCH_ARRAY(memory, vec, trees->leaves * LEAF_VECS),
                              SCRATCH_ARRAY(memory, node_state, trees->nodes)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const isize clouds = range_size(trees->clouds);
    const double nanoseconds =
        5 * (double)(trees->leaves * LEAF) + 200 * (double)(clouds * args->picks.shape[1]);
    parallel_for(parallel_workers(nanoseconds), clouds, sample_clouds, &job);
    return STATUS_OK;
}

status KERNEL(furthest_points)(const furthest_args *args, scratch *memory) {
    return KERNEL(visit_forests)(&args->points, &args->clouds, sample_forest, args, memory);
}

typedef struct {
    const furthest_args *args;
    real *rows; // one for each worker
} matrix_job;

static int32_t first_least(const real *values, isize count, vec least) {
    for (isize i = 0; i < count; i += LANES) {
        const unsigned bits = vec_bits(vec_load(values + i) == least);
        if (bits)
            return (int32_t)(i + __builtin_ctz(bits));
    }
    return 0;
}

static void sample_matrices(const void *context, range clouds, int worker) {
    const matrix_job *job = context;
    const tensor *distances = &job->args->points;
    const isize size = distances->shape[1], count = job->args->picks.shape[1];
    real *remoteness = job->rows + worker * round_up(size, LEAF);
    for (isize cloud = clouds.begin; cloud < clouds.end; cloud++) {
        for (isize i = 0; i < round_up(size, LANES); i++)
            remoteness[i] = i < size && !__builtin_isnan(*tensor_at(distances, cloud, i, i, 0))
                                ? -INFINITY
                                : INFINITY;
        int32_t *picks = (int32_t *)job->args->picks.data + cloud * count;
        picks[0] = first_least(remoteness, size, vec_splat(-INFINITY));
        for (isize pick = 1; pick < count; pick++) {
            vec least = vec_splat(INFINITY);
            for (isize i = 0; i < size; i += LANES) {
                const vec row = vec_load_first(tensor_at(distances, cloud, picks[pick - 1], i, 0),
                                               distances->stride[2], size - i);
                const vec own = vec_max(-row, vec_load(remoteness + i));
                vec_store(remoteness + i, own);
                least = vec_min(own, least);
            }
            picks[pick] = first_least(remoteness, size, vec_least(least));
        }
    }
}

status KERNEL(furthest_by_distances)(const furthest_args *args, scratch *memory) {
    const isize *shape = args->picks.shape, size = args->points.shape[1];
    const int workers = parallel_workers(0.3 * (double)(shape[0] * shape[1]) * (double)size);
    real *rows = SCRATCH_ARRAY(memory, real, workers * round_up(size, LEAF));
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, shape[0], sample_matrices, &(matrix_job){args, rows});
    return STATUS_OK;
}
