// The k nearest points. A search takes each node's branches nearest first, and skips those that lie
// beyond the worst neighbour so far. Few neighbours are kept in order, and many in a heap.
#include "kernels/neighbours/search.h"

#include "kernels/neighbours/askers.h"
#include "runtime/parallel.h"

enum { MOST_IN_ORDER = 128 };

typedef struct {
    real square;
    int32_t index;
} neighbour;

INLINE bool is_before(neighbour a, neighbour b) {
    return (a.square < b.square) | ((a.square == b.square) & (a.index < b.index));
}

// The list is the query's row of the outputs. It starts as padding, which nothing infinite is
// before.
typedef struct {
    probe query;
    const point_tree *tree;
    real *squares;
    int32_t *indices;
    isize size, found;
    neighbour worst;
} nearest_search;

INLINE neighbour listed(const nearest_search *s, isize place) {
    return (neighbour){s->squares[place], s->indices[place]};
}

INLINE void put(const nearest_search *s, isize place, neighbour n) {
    s->squares[place] = n.square;
    s->indices[place] = n.index;
}

// Puts `n` in place of the root, which is the worst, in a heap of `size`.
static void sift_down(const nearest_search *s, isize size, neighbour n) {
    isize place = 0;
    for (isize child = 1; child < size; place = child, child = 2 * place + 1) {
        child += child + 1 < size && is_before(listed(s, child), listed(s, child + 1));
        if (!is_before(n, listed(s, child)))
            break;
        put(s, place, listed(s, child));
    }
    put(s, place, n);
}

INLINE void replace_worst(nearest_search *s, neighbour n) {
    if (s->size > MOST_IN_ORDER) {
        sift_down(s, s->size, n);
        s->worst = listed(s, 0);
        return;
    }
    isize place = imin(s->found++, s->size - 1);
    for (; place > 0 && is_before(n, listed(s, place - 1)); place--)
        put(s, place, listed(s, place - 1));
    put(s, place, n);
    s->worst = listed(s, s->size - 1);
}

// Takes the nearest of `squares` out, if it is before the worst neighbour. Otherwise returns -1.
INLINE int take_nearest(const nearest_search *s, vec *squares, int vecs, const int32_t *indices,
                        neighbour *nearest) {
    const vec least = least_of(squares, vecs);
    if (least[0] > s->worst.square || least[0] == INFINITY)
        return -1;
    const int position = first_by_index(at_most(squares, vecs, least), indices);
    *nearest = (neighbour){least[0], indices[position]};
    UNROLL
    for (int v = 0; v < vecs; v++)
        squares[v] = vec_select(vec_iota() + (real)(v * LANES) == (real)position,
                                vec_splat(INFINITY), squares[v]);
    return is_before(*nearest, s->worst) ? position : -1;
}

INLINE void search_leaf(nearest_search *s, isize leaf) {
    vec squares[LEAF_VECS];
    measure_leaf(s->tree, leaf, &s->query, squares);
    neighbour n;
    while (take_nearest(s, squares, LEAF_VECS, s->tree->indices + leaf * LEAF, &n) >= 0)
        replace_worst(s, n);
}

static void search_node(nearest_search *s, int level, isize number) {
    const point_node *node = &s->tree->levels[level][number];
    vec squares[NODE_VECS];
    measure_branches(node, &s->query, squares);
    neighbour best_case;
    for (int branch;
         (branch = take_nearest(s, squares, NODE_VECS, node->least_index, &best_case)) >= 0;) {
        if (level)
            search_node(s, level - 1, number * BRANCHES + branch);
        else
            search_leaf(s, number * BRANCHES + branch);
    }
}

typedef struct {
    const search_args *args;
    const forest *forest;
    isize first_query;
} nearest_job;

static void finish_row(const search_args *args, const nearest_search *s, isize query) {
    int32_t *matches = args->matches.data;
    for (isize place = 0; matches && place < s->size; place++)
        matches[query * s->size + place] = s->squares[place] < INFINITY ? s->indices[place] : -1;
    for (isize place = 0; args->takes_roots && place < s->size; place += LANES)
        vec_store_first(s->squares + place, 1, s->size - place,
                        vec_sqrt(vec_load_first(s->squares + place, 1, s->size - place)));
}

static void answer_queries(const void *context, range queries, int worker) {
    const nearest_job *job = context;
    const isize size = job->args->indices.shape[1];
    for (isize i = queries.begin; i < queries.end; i++) {
        const isize query = job->first_query + i;
        nearest_search s = {
            .query = probe_of(&job->args->queries, query),
            .tree = &job->forest->trees[cloud_asked_by(job->args, job->forest->clouds, query)],
            .squares = (real *)job->args->squares.data + query * size,
            .indices = (int32_t *)job->args->indices.data + query * size,
            .size = size,
            .worst = {INFINITY, 0}};
        for (isize place = 0; place < size; place++)
            put(&s, place, s.worst);
        if (s.query.is_finite)
            search_node(&s, s.tree->top, 0);
        for (isize left = size - 1; size > MOST_IN_ORDER && left > 0; left--) {
            const neighbour last = listed(&s, left);
            put(&s, left, listed(&s, 0));
            sift_down(&s, left, last);
        }
        finish_row(job->args, &s, query);
    }
}

static status search_forest(const void *context, const forest *trees, scratch *memory) {
    const search_args *args = context;
    const range queries = queries_of(args, trees->clouds);
    const double each = (50 + 10 * (double)args->indices.shape[1]) * (double)args->queries.shape[1];
    parallel_for(parallel_workers(each * (double)range_size(queries)), range_size(queries),
                 answer_queries, &(nearest_job){args, trees, queries.begin});
    return STATUS_OK;
}

status KERNEL(find_nearest)(const search_args *args, scratch *memory) {
    return search_clouds(args, search_forest, memory);
}

status KERNEL(plant_tree)(const plant_args *args, scratch *memory) {
    *args->result = KERNEL(plant_one_tree)(&args->points, memory);
    return memory->exhausted ? STATUS_NO_MEMORY : STATUS_OK;
}
