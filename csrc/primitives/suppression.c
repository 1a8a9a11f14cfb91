// Hard suppression goes in waves. One thread settles the next few live shapes among themselves. The
// survivors then suppress all later shapes in parallel. That equals taking one at a time, in linear
// memory. At first each later shape is passed through a sieve of the survivors, which ends a
// detector's crowded boxes in a few waves. Once that has cost as much as building a tree of all the
// bounds, each survivor finds its neighbours there.
//
// Soft suppression changes the order as it goes, so it does take one at a time: the best from a
// tournament, and its neighbours from the tree.
#include "primitives/suppression.h"

#include "primitives/geometry/sieve.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

enum { WAVE = SIEVE_SIZE, SIFTED_TOGETHER = 128, SIFTS_PER_TREE_ITEM = 16 };

_Static_assert(WAVE % FAN == 0, "the survivors' bounds are whole blocks");

static range group_from(const rivalry *rivals, isize begin) {
    const unsigned char *starts = rivals->starts_group->data;
    const isize count = rivals->starts_group->shape[0];
    isize end = imin(begin + 1, count);
    while (end < count && !starts[end * rivals->starts_group->stride[0]])
        end++;
    return (range){begin, end};
}

typedef struct {
    rivalry rivals;
    _Atomic int64_t *leaders;
    range group;
    isize settled; // shapes before this one are decided
    isize survivors[WAVE], survivor_count;
    bounds_block survivor_bounds[WAVE / FAN];

    sieve *sieve;
    double least_size;    // of a rival, as a share of a shape's own
    int32_t *live;        // the later shapes that are not yet suppressed
    _Atomic isize *sifts; // of shapes and of the pairs that passed
    bounds_tree tree;     // its indices count from the start of the group
} wave_job;

INLINE int64_t leader_of(const wave_job *job, isize index) {
    return atomic_load_explicit(&job->leaders[index], memory_order_relaxed);
}

// The earliest survivor wins, whichever thread comes first.
static void suppress_queued(const wave_job *job, pair_queue *queue) {
    const isize count = queue->count ? job->rivals.measure(queue, job->rivals.shapes) : 0;
    isize hits[QUEUE_SIZE], hit_count = 0; // listed first, to spare a branch that is a coin toss
    for (isize i = 0; i < count; i++) {
        hits[hit_count] = i;
        hit_count += queue->overlap[i] > job->rivals.threshold;
    }
    for (isize i = 0; i < hit_count; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.*): each hit was written, then counted
        const isize survivor = queue->first[hits[i]], other = queue->second[hits[i]];
        int64_t leader = leader_of(job, other);
        while (survivor < leader)
            if (atomic_compare_exchange_weak(&job->leaders[other], &leader, survivor))
                break;
    }
}

static void settle_wave(wave_job *job) {
    pair_queue queue;
    queue.count = 0;
    job->survivor_count = 0;
    for (isize seen = 0; job->settled < job->group.end && seen < WAVE; job->settled++) {
        const isize index = job->settled;
        if (leader_of(job, index) != index)
            continue;
        seen++;
        const bounds own = job->rivals.bounds[index];
        for (isize first = 0; first < job->survivor_count; first += FAN)
            for (unsigned bits = touching(&job->survivor_bounds[first / FAN], own); bits;)
                if (enqueue(&queue, job->survivors[first + pop_bit(&bits)], index))
                    suppress_queued(job, &queue);
        suppress_queued(job, &queue);
        if (leader_of(job, index) == index) {
            set_bounds(job->survivor_bounds, job->survivor_count, own);
            job->survivors[job->survivor_count++] = index;
            pad_bounds(job->survivor_bounds, job->survivor_count);
        }
    }
}

INLINE cuboid with_size(const wave_job *job, isize index) {
    const bounds b = job->rivals.bounds[index];
    const double size = job->rivals.sizes[index];
    return (cuboid){{b.low[0], b.low[1], size * job->least_size}, {b.high[0], b.high[1], size}};
}

// A word of the sieve's answer for one shape. Bit b stands for survivor `first` + b.
typedef struct {
    uint64_t bits;
    int32_t first, shape;
} suspects;

// How many survivors a shape meets cannot be predicted, so nothing here branches on it: each round
// takes one bit from every word, and keeps the words that have more. Returns the number of pairs.
static isize enqueue_suspects(const wave_job *job, suspects *words, isize count,
                              pair_queue *queue) {
    isize pairs = 0;
    for (isize left = 0; count > 0; pairs += count, count = left, left = 0) {
        for (isize i = 0; i < count; i++) {
            suspects word = words[i];
            if (enqueue(queue, job->survivors[word.first + __builtin_ctzll(word.bits)], word.shape))
                suppress_queued(job, queue);
            word.bits &= word.bits - 1;
            words[left] = word;
            left += word.bits != 0;
        }
    }
    return pairs;
}

static void sift_later(const void *context, range live, int worker) {
    const wave_job *job = context;
    pair_queue queue;
    queue.count = 0;
    isize sifts = range_size(live);
    for (isize first = live.begin; first < live.end; first += SIFTED_TOGETHER) {
        suspects words[SIFTED_TOGETHER * SIEVE_WORDS];
        isize count = 0;
        for (isize i = first; i < imin(first + SIFTED_TOGETHER, live.end); i++) {
            sieve_members found;
            sift(job->sieve, with_size(job, job->live[i]), &found);
            UNROLL
            for (int word = 0; word < SIEVE_WORDS; word++) {
                words[count] = (suspects){found[word], 64 * word, job->live[i]};
                count += found[word] != 0;
            }
        }
        sifts += enqueue_suspects(job, words, count, &queue);
    }
    suppress_queued(job, &queue);
    atomic_fetch_add(job->sifts, sifts);
}

// Goes on with the waves until the group is settled or a tree would be cheaper.
static void suppress_by_sieve(wave_job *job) {
    isize live_count = 0;
    for (isize i = job->settled; i < job->group.end; i++)
        if (!isnan(job->rivals.bounds[i].low[0]))
            job->live[live_count++] = (int32_t)i;
    *job->sifts = 0;
    while (job->settled < job->group.end &&
           *job->sifts <= SIFTS_PER_TREE_ITEM * range_size(job->group)) {
        cuboid survivors[WAVE];
        for (isize i = 0; i < job->survivor_count; i++)
            survivors[i] = with_size(job, job->survivors[i]);
        build_sieve(job->sieve, survivors, job->survivor_count);
        const isize before = live_count;
        live_count = 0;
        for (isize i = 0; i < before; i++) {
            const int32_t index = job->live[live_count] = job->live[i];
            live_count += (index >= job->settled) & (leader_of(job, index) == index);
        }
        parallel_for(parallel_workers(25 * (double)live_count), live_count, sift_later, job);
        settle_wave(job);
    }
}

static void search_tree(const void *context, range survivors, int worker) {
    const wave_job *job = context;
    pair_queue queue;
    queue.count = 0;
    for (isize i = survivors.begin; i < survivors.end; i++) {
        const isize survivor = job->survivors[i];
        tree_search search;
        begin_search(&search, &job->tree, job->rivals.bounds[survivor]);
        for (isize match = next_match(&search); match >= 0; match = next_match(&search)) {
            const isize other = job->group.begin + match;
            if (other >= job->settled && leader_of(job, other) > survivor &&
                enqueue(&queue, survivor, other))
                suppress_queued(job, &queue);
        }
    }
    suppress_queued(job, &queue);
}

static void suppress_by_tree(wave_job *job) {
    KERNEL(build_tree)(&job->tree, job->rivals.bounds + job->group.begin, range_size(job->group));
    for (; job->settled < job->group.end; settle_wave(job))
        parallel_for(parallel_workers(500 * (double)job->survivor_count), job->survivor_count,
                     search_tree, job);
}

status KERNEL(suppress)(const rivalry *rivals, int64_t *leaders, scratch *memory) {
    const isize count = rivals->starts_group->shape[0];
    _Atomic isize sifts;
    wave_job job = {*rivals,
                    (_Atomic int64_t *)leaders,
                    .sieve = SCRATCH_ARRAY(memory, sieve, count > WAVE),
                    .least_size = 0.999 * sqrt(fmin(fmax(rivals->threshold, 0), 1)),
                    .live = SCRATCH_ARRAY(memory, int32_t, count),
                    .sifts = &sifts,
                    .tree = KERNEL(reserve_tree)(count, memory)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize i = 0; i < count; i++)
        leaders[i] = i;
    while (job.settled < count) {
        job.group = group_from(rivals, job.settled);
        settle_wave(&job);
        if (job.settled < job.group.end)
            suppress_by_sieve(&job);
        if (job.settled < job.group.end)
            suppress_by_tree(&job);
    }
    return STATUS_OK;
}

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

static void decay_group(decay_job *job, bounds_tree *tree, range group) {
    entrant *nodes = job->nodes;
    job->to_leaf = range_size(group) - group.begin;
    for (isize i = group.begin; i < group.end; i++)
        nodes[i + job->to_leaf] = (entrant){unless_too_low(job, job->scores[i]), i};
    for (isize node = range_size(group) - 1; node > 0; node--)
        nodes[node] = winner_of(nodes, node);
    KERNEL(build_tree)(tree, job->rivals.bounds + group.begin, range_size(group));

    pair_queue queue;
    queue.count = 0;
    while (nodes[1].score > -INFINITY) {
        const isize best = nodes[1].index;
        enter_score(nodes, best + job->to_leaf, -INFINITY);
        tree_search search;
        begin_search(&search, tree, job->rivals.bounds[best]);
        for (isize match = next_match(&search); match >= 0; match = next_match(&search))
            if (nodes[range_size(group) + match].score > -INFINITY &&
                enqueue(&queue, best, group.begin + match))
                decay_queued(job, &queue);
        decay_queued(job, &queue);
    }
}

status KERNEL(decay_scores)(const rivalry *rivals, decay rule, double *scores, scratch *memory) {
    const isize count = rivals->starts_group->shape[0];
    decay_job job = {*rivals, rule, scores, SCRATCH_ARRAY(memory, entrant, 2 * count)};
    bounds_tree tree = KERNEL(reserve_tree)(count, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (range g = group_from(rivals, 0); g.begin < count; g = group_from(rivals, g.end))
        decay_group(&job, &tree, g);
    return STATUS_OK;
}
