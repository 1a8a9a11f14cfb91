// Hard suppression goes in waves. One thread settles the next few live shapes among themselves. The
// survivors then suppress all later shapes in parallel. That equals taking one at a time, in linear
// memory. At first each later shape is passed through a sieve of the survivors, which ends a
// detector's crowded boxes in a few waves. Once that has cost as much as building a tree of all the
// bounds, each survivor finds its neighbours there.
#include "primitives/suppression/suppression.h"

#include "primitives/suppression/groups.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

enum { WAVE = SIEVE_SIZE, SIFTED_TOGETHER = 128, SIFTS_PER_TREE_ITEM = 16 };

_Static_assert(WAVE % FAN == 0, "the survivors' bounds are whole blocks");

typedef struct {
    rivalry rivals;
    _Atomic int64_t *leaders;
    range group;
    isize settled; // shapes before this one are decided
    isize survivors[WAVE], survivor_count;
    bounds_block survivor_bounds[WAVE / FAN];

    sieve *sieve;
    double least_share;
    int32_t *live;        // the later shapes that are not yet suppressed
    _Atomic isize *sifts; // of shapes and of the pairs that passed
    rival_index *index;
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
    return (cuboid){{b.low[0], b.low[1], size * job->least_share}, {b.high[0], b.high[1], size}};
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
    while (count > 0) {
        isize left = 0;
        for (isize i = 0; i < count; i++) {
            suspects word = words[i];
            if (enqueue(queue, job->survivors[word.first + __builtin_ctzll(word.bits)], word.shape))
                suppress_queued(job, queue);
            word.bits &= word.bits - 1;
            words[left] = word;
            left += word.bits != 0;
        }
        pairs += count;
        count = left;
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
        if (isnan(job->rivals.bounds[survivor].low[0]))
            continue;
        rival_search search;
        begin_rivals(&search, job->index, survivor - job->group.begin);
        for (isize match = next_rival(&search); match >= 0; match = next_rival(&search)) {
            const isize other = job->group.begin + match;
            if (other >= job->settled && leader_of(job, other) > survivor &&
                enqueue(&queue, survivor, other))
                suppress_queued(job, &queue);
        }
    }
    suppress_queued(job, &queue);
}

static void suppress_by_tree(wave_job *job) {
    KERNEL(index_rivals)(job->index, &job->rivals, job->group);
    for (; job->settled < job->group.end; settle_wave(job))
        parallel_for(parallel_workers(500 * (double)job->survivor_count), job->survivor_count,
                     search_tree, job);
}

typedef struct {
    const rivalry *rivals;
    int64_t *leaders;
} hard_job;

static void suppress_group(const void *context, range group, workspace *w) {
    const hard_job *all = context;
    _Atomic isize sifts;
    wave_job job; // not cleared, as it is large and a group may be one shape
    job.rivals = *all->rivals;
    job.leaders = (_Atomic int64_t *)all->leaders;
    job.group = group;
    job.settled = group.begin;
    job.sieve = w->sieve;
    job.least_share = least_share(all->rivals);
    job.live = w->per_shape;
    job.sifts = &sifts;
    job.index = &w->index;
    for (isize i = group.begin; i < group.end; i++)
        all->leaders[i] = i;
    settle_wave(&job);
    if (job.settled < group.end)
        suppress_by_sieve(&job);
    if (job.settled < group.end)
        suppress_by_tree(&job);
}

status KERNEL(suppress)(const rivalry *rivals, int64_t *leaders, scratch *memory) {
    const isize count = rivals->starts_group->shape[0];
    const int workers = parallel_workers(50 * (double)count);
    const group_loop loop = {.body = suppress_group,
                             .context = &(hard_job){rivals, leaders},
                             .per_shape_bytes = sizeof(int32_t),
                             .needs_sieve = true};
    return KERNEL(for_each_group)(rivals, loop, workers, count / imin(workers, 4), memory);
}
