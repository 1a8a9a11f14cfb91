// Soft suppression changes the order as it goes, so it takes one shape at a time: the best from a
// tournament, and its neighbours from a tree.
#include "primitives/suppression/suppression.h"

#include "primitives/suppression/groups.h"
#include "runtime/parallel.h"

// Node k holds the winner of nodes 2k and 2k + 1. The shapes of a group are the last `count` nodes.
typedef struct {
    double score; // -infinity once it is out
    isize index;
} entrant;

INLINE entrant winner_of(const entrant *nodes, isize node) {
    const entrant a = nodes[2 * node], b = nodes[2 * node + 1];
    return a.score > b.score || (a.score == b.score && a.index < b.index) ? a : b;
}

static void enter_score(entrant *nodes, isize leaf, double score) {
    nodes[leaf].score = score;
    for (isize node = leaf / 2; node > 0; node /= 2) {
        const entrant winner = winner_of(nodes, node);
        if (winner.index == nodes[node].index && winner.score == nodes[node].score)
            return;
        nodes[node] = winner;
    }
}

typedef struct {
    rivalry rivals;
    decay rule;
    double *scores;
    entrant *nodes;
    isize to_leaf; // added to a shape's index
} decay_job;

INLINE double unless_too_low(const decay_job *job, double score) {
    return score >= job->rule.min_score ? score : -INFINITY;
}

static void decay_queued(const decay_job *job, pair_queue *queue) {
    const isize count = job->rivals.measure(queue, job->rivals.shapes);
    for (isize i = 0; i < count; i++) {
        const double overlap = queue->overlap[i];
        if (!(overlap > job->rivals.threshold))
            continue;
        const double factor = job->rule.kind == DECAY_GAUSSIAN
                                  ? exp(-overlap * overlap / job->rule.sigma)
                                  : (job->rule.kind == DECAY_LINEAR) * (1 - overlap);
        double *score = &job->scores[queue->second[i]];
        *score = factor > 0 ? *score * factor : 0; // even if it was infinite
        enter_score(job->nodes, queue->second[i] + job->to_leaf, unless_too_low(job, *score));
    }
}

static void decay_group(const void *context, range group, workspace *w) {
    decay_job own = *(const decay_job *)context, *job = &own;
    entrant *nodes = job->nodes = w->per_shape;
    job->to_leaf = range_size(group) - group.begin;
    for (isize i = group.begin; i < group.end; i++)
        nodes[i + job->to_leaf] = (entrant){unless_too_low(job, job->scores[i]), i};
    for (isize node = range_size(group) - 1; node > 0; node--)
        nodes[node] = winner_of(nodes, node);
    KERNEL(index_rivals)(&w->index, &job->rivals, group);

    pair_queue queue;
    queue.count = 0;
    while (nodes[1].score > -INFINITY) {
        const isize best = nodes[1].index;
        enter_score(nodes, best + job->to_leaf, -INFINITY);
        if (__builtin_isnan(job->rivals.bounds[best].low[0]))
            continue;
        rival_search search;
        begin_rivals(&search, &w->index, best - group.begin);
        for (isize match = next_rival(&search); match >= 0; match = next_rival(&search))
            if (nodes[range_size(group) + match].score > -INFINITY &&
                enqueue(&queue, best, group.begin + match))
                decay_queued(job, &queue);
        decay_queued(job, &queue);
    }
}

status KERNEL(decay_scores)(const rivalry *rivals, decay rule, double *scores, scratch *memory) {
    const isize count = rivals->starts_group->shape[0];
    const int workers = parallel_workers(500 * (double)count);
    const group_loop loop = {.body = decay_group,
                             .context = &(decay_job){*rivals, rule, scores},
                             .per_shape_bytes = 2 * sizeof(entrant)};
    // Each thread has room for the largest group that it may get.
    return KERNEL(for_each_group)(rivals, loop, workers, 8 * count / workers, memory);
}
