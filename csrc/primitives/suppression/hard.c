// Hard suppression goes in waves. One thread settles the next few live shapes among themselves. The
// survivors then suppress all later shapes in parallel. That equals taking one at a time, in linear
// memory. At first each later shape is passed through a sieve of the survivors, which ends a
// detector's crowded boxes in a few waves. Once that has cost as much as building a tree of all the
// bounds, each survivor finds its neighbours there.
#include "primitives/suppression/suppression.h"

#include "primitives/suppression/groups.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

// A group of up to LONG_WAVE shapes is settled at once, unless over FEW_SURVIVORS turn up early.
enum { WAVE = SIEVE_SIZE, LONG_WAVE = 1024, FEW_SURVIVORS = 96 };
enum { SIFTED_TOGETHER = 128, SIFTS_PER_TREE_ITEM = 16 };

_Static_assert(64 % FAN == 0, "a word of bits is whole blocks");

typedef struct {
    rivalry rivals;
    _Atomic int64_t *leaders;
    range group;
    isize settled; // shapes before this one are decided
    isize survivors[WAVE], survivor_count;

    sieve *sieve;
    double least_share;
    int32_t *live;        // the later shapes that are not yet suppressed
    _Atomic isize *sifts; // of shapes and of the pairs that passed
    rival_index *index;
} wave_job;

INLINE int64_t leader_of(const wave_job *job, isize index) {
    return atomic_load_explicit(&job->leaders[index], memory_order_relaxed);
}

// Lists the queued pairs that overlap too much. That spares the caller a branch that is a coin
// toss.
INLINE isize find_hits(const wave_job *job, pair_queue *queue, isize hits[QUEUE_SIZE]) {
    const isize count = queue->count ? job->rivals.measure(queue, job->rivals.shapes) : 0;
    isize hit_count = 0;
    for (isize i = 0; i < count; i++) {
        hits[hit_count] = i;
        hit_count += queue->overlap[i] > job->rivals.threshold;
    }
    return hit_count;
}

// The earliest survivor wins, whichever thread comes first.
static void suppress_queued(const wave_job *job, pair_queue *queue) {
    isize hits[QUEUE_SIZE];
    const isize count = find_hits(job, queue, hits);
    for (isize i = 0; i < count; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.*): each hit was written, then counted
        const isize survivor = queue->first[hits[i]], other = queue->second[hits[i]];
        int64_t leader = leader_of(job, other);
        while (survivor < leader)
            if (atomic_compare_exchange_weak(&job->leaders[other], &leader, survivor))
                break;
    }
}

// The live shapes that one thread settles among themselves. Bit i of `live` stands for members[i].
typedef struct {
    isize count, members[LONG_WAVE];
    bounds_block blocks[LONG_WAVE / FAN];
    uint64_t live[LONG_WAVE / 64];
} wave;

static void gather_wave(wave_job *job, isize most, wave *w) {
    isize count = 0;
    for (; job->settled < job->group.end && count < most; job->settled++) {
        w->members[count] = job->settled;
        set_bounds(w->blocks, count, job->rivals.bounds[job->settled]);
        count += leader_of(job, job->settled) == job->settled;
    }
    for (isize i = count; i % 64; i++)
        set_bounds(w->blocks, i, NO_BOUNDS);
    for (isize i = 0; i < count; i += 64)
        w->live[i / 64] = count - i < 64 ? ((uint64_t)1 << (count - i)) - 1 : UINT64_MAX;
    w->count = count;
}

// The queue's pairs are one survivor and the members at these places.
static void strike_queued(const wave_job *job, wave *w, pair_queue *queue, const isize *places) {
    isize hits[QUEUE_SIZE];
    const isize count = find_hits(job, queue, hits);
    for (isize i = 0; i < count; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.*): as above
        const size_t place = (size_t)places[hits[i]];
        atomic_store_explicit(&job->leaders[w->members[place]], queue->first[0],
                              memory_order_relaxed);
        w->live[place / 64] &= ~((uint64_t)1 << place % 64);
    }
}

// The live members lie in the words from `first` on.
static void strike_rivals(const wave_job *job, wave *w, isize survivor, isize first) {
    const bounds own = job->rivals.bounds[survivor];
    isize places[QUEUE_SIZE];
    pair_queue queue;
    queue.count = 0;
    for (isize word = first; 64 * word < w->count; word++) {
        uint64_t bits = 0;
        UNROLL
        for (isize i = 0; i < 64 / FAN; i++)
            bits |= (uint64_t)touching(&w->blocks[64 / FAN * word + i], own) << FAN * i;
        for (bits &= w->live[word]; bits; bits &= bits - 1) {
            const isize place = places[queue.count] = 64 * word + __builtin_ctzll(bits);
            if (enqueue(&queue, survivor, w->members[place]))
                strike_queued(job, w, &queue, places);
        }
    }
    strike_queued(job, w, &queue, places);
}

static isize count_live(const wave *w) {
    isize count = 0;
    for (isize word = 0; 64 * word < w->count; word++)
        count += __builtin_popcountll(w->live[word]);
    return count;
}

// Each survivor is tested against all the members after it, so the work follows the survivors.
static void settle_wave(wave_job *job, isize most) {
    wave w;
    gather_wave(job, most, &w);
    job->survivor_count = 0;
    for (isize word = 0; 64 * word < w.count; word++) {
        while (w.live[word]) {
            const isize survivor = w.members[64 * word + __builtin_ctzll(w.live[word])];
            if (job->survivor_count == FEW_SURVIVORS && count_live(&w) > WAVE - FEW_SURVIVORS) {
                job->settled = survivor;
                return;
            }
            w.live[word] &= w.live[word] - 1;
            job->survivors[job->survivor_count++] = survivor;
            strike_rivals(job, &w, survivor, word);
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
        if (!__builtin_isnan(job->rivals.bounds[i].low[0]))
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
        settle_wave(job, WAVE);
    }
}

static void search_tree(const void *context, range survivors, int worker) {
    const wave_job *job = context;
    pair_queue queue;
    queue.count = 0;
    for (isize i = survivors.begin; i < survivors.end; i++) {
        const isize survivor = job->survivors[i];
        if (__builtin_isnan(job->rivals.bounds[survivor].low[0]))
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
    for (; job->settled < job->group.end; settle_wave(job, WAVE))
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
    settle_wave(&job, range_size(group) <= LONG_WAVE ? LONG_WAVE : WAVE);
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
