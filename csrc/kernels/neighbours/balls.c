// The first points, by index, within a ball. Hits are marked in a bitmap, which sorts them for
// nothing. Whenever it holds several times too many, the last one that counts becomes a limit, and
// branches that lie wholly past it are skipped. So a ball that covers everything is quick too.
#include "kernels/neighbours/search.h"

#include "kernels/neighbours/askers.h"
#include "runtime/parallel.h"

typedef struct {
    probe centre;
    vec inner, outer; // squared radii
    const point_tree *tree;
    uint64_t *marks;   // bit i of the whole array is point i
    uint64_t *summary; // bit w is set if marks[w] is not 0
    isize summary_words;
    isize marked, cap;
    int32_t limit;
    bool may_overflow; // so that branches are taken by index, and the limit falls soon
} ball_search;

INLINE void mark(ball_search *s, uint32_t index) {
    s->marks[index / 64] |= (uint64_t)1 << index % 64;
    s->summary[index / 4096] |= (uint64_t)1 << index / 64 % 64;
    s->marked++;
}

// Clears the bitmap. The first `room` of its indices go to `first`.
static void unmark_all(ball_search *s, int32_t *first, isize room) {
    isize written = 0;
    for (isize group = 0; group < s->summary_words; group++) {
        for (uint64_t words = s->summary[group]; words; words &= words - 1) {
            const isize word = 64 * group + __builtin_ctzll(words);
            for (uint64_t bits = s->marks[word]; bits && written < room; bits &= bits - 1)
                first[written++] = (int32_t)(64 * word + __builtin_ctzll(bits));
            s->marks[word] = 0;
        }
        s->summary[group] = 0;
    }
    s->marked = 0;
}

INLINE unsigned before_limit(const ball_search *s, const int32_t *indices) {
    vec_int32 lanes;
    memcpy(&lanes, indices, sizeof lanes);
    return vec_bits(__builtin_convertvector(lanes < s->limit, vec_mask));
}

INLINE void search_leaf(ball_search *s, isize leaf, bool only_counts) {
    const int32_t *indices = s->tree->indices + leaf * LEAF;
    vec squares[LEAF_VECS];
    measure_leaf(s->tree, leaf, &s->centre, squares);
    unsigned hits = 0;
    UNROLL
    for (isize v = 0; v < LEAF_VECS; v++) {
        const vec_mask inside =
            (squares[v] == 0) | ((squares[v] >= s->inner) & (squares[v] < s->outer));
        hits |= (vec_bits(inside) & before_limit(s, indices + v * LANES)) << (v * LANES);
    }
    if (only_counts) {
        s->marked += __builtin_popcount(hits);
        return;
    }
    while (hits)
        mark(s, (uint32_t)indices[pop_bit(&hits)]);
}

// Those that the ball meets, less those inside its hollow. The centre itself is always a hit.
INLINE unsigned branches_to_visit(const ball_search *s, const point_node *node) {
    vec nearest[NODE_VECS], furthest[NODE_VECS];
    measure_branches(node, &s->centre, nearest);
    const unsigned met = at_most(nearest, NODE_VECS, s->outer);
    if (!(s->inner[0] > 0) || s->tree->axes > 3)
        return met;
    measure_far_corners(node, &s->centre, furthest);
    unsigned hollow = 0;
    UNROLL
    for (isize v = 0; v < NODE_VECS; v++)
        hollow |= vec_bits((furthest[v] < s->inner) & (nearest[v] > 0)) << (v * LANES);
    return met & ~hollow;
}

// `row` has room for `cap` indices, or is NULL if the hits are only counted.
static void search_node(ball_search *s, int level, isize number, int32_t *row) {
    const point_node *node = &s->tree->levels[level][number];
    for (unsigned near = branches_to_visit(s, node); near;) {
        const int branch =
            s->may_overflow ? first_by_index(near, node->least_index) : __builtin_ctz(near);
        near &= ~(1U << branch);
        if (node->least_index[branch] >= s->limit)
            return;
        if (level)
            search_node(s, level - 1, number * BRANCHES + branch, row);
        else
            search_leaf(s, number * BRANCHES + branch, !row);
        if (s->may_overflow && s->marked > 3 * s->cap + s->summary_words) {
            unmark_all(s, row, s->cap);
            for (isize i = 0; i < s->cap; i++)
                mark(s, (uint32_t)row[i]);
            s->limit = row[s->cap - 1];
        }
    }
}

typedef struct {
    const search_args *args;
    const forest *forest;
    isize first_query;
    uint64_t *bitmaps; // for each worker: a summary, and 64 times as many words of marks
    isize summary_words, bitmap_words;
} ball_job;

// Where a query's indices go.
static range row_of(const search_args *args, isize query) {
    const int64_t *starts = args->starts.data;
    if (!starts)
        return (range){query * args->cap, (query + 1) * args->cap};
    return clip_range(READ_ONCE(starts + query * args->starts.stride[0]),
                      READ_ONCE(starts + (query + 1) * args->starts.stride[0]),
                      args->indices.shape[0]);
}

static void answer_queries(const void *context, range queries, int worker) {
    const ball_job *job = context;
    const search_args *args = job->args;
    const real inner = (real)args->min_radius, outer = (real)args->radius;
    uint64_t *summary = job->bitmaps + worker * job->bitmap_words;
    for (isize i = queries.begin; i < queries.end; i++) {
        const isize query = job->first_query + i;
        const range places = row_of(args, query);
        ball_search s = {.centre = probe_of(&args->queries, query),
                         .inner = vec_splat(inner * inner),
                         .outer = vec_splat(outer * outer),
                         .tree =
                             &job->forest->trees[cloud_asked_by(args, job->forest->clouds, query)],
                         .marks = summary + job->summary_words,
                         .summary = summary,
                         .summary_words = job->summary_words,
                         .cap = range_size(places),
                         .limit = INT32_MAX,
                         .may_overflow = args->indices.data && !args->was_counted};
        int32_t *row = args->indices.data ? (int32_t *)args->indices.data + places.begin : NULL;
        if (s.centre.is_finite && s.cap > 0)
            search_node(&s, s.tree->top, 0, row);
        const isize count = imin(s.marked, s.cap);
        ((int32_t *)args->counts.data)[query] = (int32_t)count;
        if (row)
            unmark_all(&s, row, count);
        for (isize place = count; row && place < s.cap; place++)
            row[place] = count ? row[0] : 0;
    }
}

static status search_forest(const void *context, const forest *trees, scratch *memory) {
    const search_args *args = context;
    const range queries = queries_of(args, trees->clouds);
    const int workers = parallel_workers(500 * (double)range_size(queries));
    ball_job job = {args, trees, queries.begin,
                    .summary_words = ceil_div(trees->most_points, 4096)};
    job.bitmap_words = round_up(65 * job.summary_words, CACHE_LINE / sizeof(uint64_t));
    job.bitmaps = SCRATCH_ARRAY(memory, uint64_t, job.bitmap_words *workers);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(job.bitmaps, 0, (size_t)(workers * job.bitmap_words) * sizeof(uint64_t));
    parallel_for(workers, range_size(queries), answer_queries, &job);
    return STATUS_OK;
}

status KERNEL(find_in_balls)(const search_args *args, scratch *memory) {
    const status result = search_clouds(args, search_forest, memory);
    for (isize i = 0; result == STATUS_OK && !args->indices.data && i < args->counts.shape[0]; i++)
        *args->fullest = imax(*args->fullest, ((const int32_t *)args->counts.data)[i]);
    return result;
}
