// Hard NMS of upright or rotated boxes, in linear memory, with one wait for the number kept.
//
// The boxes are sorted by score and cut into tiles of 32. A box is dropped as soon as an earlier
// one that overlaps it is kept, and kept as soon as all those are dropped. So nothing goes through
// the boxes one by one: each tile's block finds its boxes' rivals, watches their fates, and
// publishes its own as they become known. The time follows the longest chain of boxes that decide
// each other, which is short in real scenes.
//
// A block goes through the earlier boxes in stretches, and skips those that are already dropped on
// either side. What it skips depends on timing, but the result does not. Tiles are handed out by
// ticket, so a block waits only for blocks that have started, and the first box that is still open
// can always be decided.
#include "kernels/boxes/nms_gpu.h"

#include "runtime/gpu/together.h"

enum {
    THREADS = 256,
    FIRST_RIVALS = 512,
    MOST_RIVALS = 2048,
    RIVALS_EACH = 2,
    LABEL_BUCKETS = 256
};

_Static_assert((int)LABEL_BUCKETS == THREADS, "a thread empties one bucket");

typedef struct {
    nms_args args;
    ranked_boxes ranked;
} nms_job;

// A stretch is up to THREADS tiles. Its lists hold places counted from its start.
typedef struct {
    shape shapes[TILE];
    float_bounds bounds[TILE];
    uint64_t labels[TILE];
    unsigned by_label[LABEL_BUCKETS]; // the boxes whose labels are in each bucket

    uint16_t rivals[MOST_RIVALS];  // the stretch's boxes that are not known to be dropped
    uint16_t threats[MOST_RIVALS]; // those of them that touch open boxes of this tile, in no
                                   // particular order
    unsigned victims[MOST_RIVALS]; // and which boxes those are
    unsigned inner_victims[TILE];  // the same for the threats within this tile, which are in
                                   // `inner_threats`
    int tile, stretch_tiles, rival_count, threat_count, by_warp[WARP];
    unsigned inner_threats, dropped, waiting; // sets of this tile's boxes
} tile_memory;

INLINE fates fates_of(const nms_job *job, int tile) {
    return (fates){.word = latest(&job->ranked.tiles[tile].word)};
}

// Consecutive labels get different ones.
INLINE unsigned bucket_of(uint64_t label) {
    return (uint32_t)(label ^ label >> 32) * 0x9e3779b1U >> 24;
}

INLINE unsigned open_in(fates known) {
    return ~(known.kept | known.dropped);
}

// The stretch ends with the block's own tile, or where the list is long enough. The first are
// short, because the best boxes drop most others, which then need not be compared with each other.
INLINE void list_rivals(const nms_job *job, tile_memory *m, int first_tile) {
    const int thread = thread_index(), tile = first_tile + thread;
    const int last_slot = (int)iclamp(first_tile * TILE, FIRST_RIVALS, MOST_RIVALS) - TILE;
    unsigned alive = tile <= m->tile ? ~fates_of(job, tile).dropped : 0;
    const int count = __builtin_popcount(alive);
    int slot = sum_over_block(count, m->by_warp, THREADS).before;
    if (tile <= m->tile && slot <= last_slot) {
        if (thread == THREADS - 1 || tile == m->tile || slot + count > last_slot)
            m->stretch_tiles = thread + 1, m->rival_count = slot + count, m->threat_count = 0;
        while (alive)
            m->rivals[slot++] = (uint16_t)(thread * TILE + pop_bit(&alive));
    }
    block_barrier();
}

// The boxes of this tile that come after a rival, and may have its label.
INLINE unsigned liable_to(const nms_job *job, const tile_memory *m, int rival) {
    const unsigned later = rival / TILE == m->tile ? ~1U << rival % TILE : ~0U;
    return job->args.labels.values.data ? later & m->by_label[bucket_of(job->ranked.labels[rival])]
                                        : later;
}

INLINE void list_threats(const nms_job *job, tile_memory *m, int start, unsigned open) {
    const int count = m->rival_count;
    for (int first = thread_index() * RIVALS_EACH; first < count; first += THREADS * RIVALS_EACH) {
        float_bounds theirs[RIVALS_EACH];
        unsigned liable[RIVALS_EACH], touched[RIVALS_EACH] = {0}, rest = 0;
        UNROLL_ALL
        for (int i = 0; i < RIVALS_EACH; i++) {
            const int rival = start + m->rivals[first + i < count ? first + i : first];
            theirs[i] = job->ranked.bounds[rival];
            rest |= liable[i] = liable_to(job, m, rival) & (first + i < count ? open : 0);
        }
        while (rest) {
            const int own = 31 - __builtin_clz(rest); // cheaper on a GPU than the lowest bit
            rest ^= 1U << own;
            UNROLL_ALL
            for (int i = 0; i < RIVALS_EACH; i++)
                touched[i] |= bounds_touch(m->bounds[own], theirs[i]) ? 1U << own : 0;
        }
        UNROLL_ALL
        for (int i = 0; i < RIVALS_EACH; i++) {
            if (touched[i] & liable[i]) {
                const int slot = __atomic_fetch_add(&m->threat_count, 1, __ATOMIC_RELAXED);
                m->threats[slot] = m->rivals[first + i];
                m->victims[slot] = touched[i] & liable[i];
            }
        }
    }
    block_barrier();
}

INLINE double iou_of(const shape *better, const shape *worse, bool is_rotated) {
    return is_rotated
               ? overlap_of_boxes(&better->rotated, &worse->rotated, OVERLAP_IOU, false, true)[0]
               : upright_overlap(&better->upright, &worse->upright, false, 0)[0];
}

// Leaves only the victims that are overlapped too much. From here on a threat belongs to one
// thread.
INLINE void measure_threats(const nms_job *job, tile_memory *m, int start, bool is_rotated) {
    for (int slot = thread_index(); slot < m->threat_count; slot += THREADS) {
        const int rival = start + m->threats[slot];
        const uint64_t label = job->ranked.labels[rival];
        unsigned victims = 0;
        for (unsigned rest = m->victims[slot]; rest;) {
            const int own = pop_bit(&rest);
            const double iou = iou_of(&job->ranked.shapes[rival], &m->shapes[own], is_rotated);
            victims |= (unsigned)(iou > job->args.threshold && label == m->labels[own]) << own;
        }
        const bool is_inner = rival / TILE == m->tile;
        m->victims[slot] = is_inner ? 0 : victims;
        if (is_inner && victims) {
            m->inner_victims[rival % TILE] = victims;
            __atomic_fetch_or(&m->inner_threats, 1U << rival % TILE, __ATOMIC_RELAXED);
        }
    }
}

// Takes one look at the threats in earlier tiles, and adds their victims to m->dropped or
// m->waiting.
INLINE void watch_threats(const nms_job *job, tile_memory *m, int start, unsigned open) {
    for (int slot = thread_index(); slot < m->threat_count; slot += THREADS) {
        const unsigned victims = m->victims[slot] & open;
        if (!victims)
            continue;
        const int rival = start + m->threats[slot];
        const fates theirs = fates_of(job, rival / TILE);
        if (theirs.dropped >> rival % TILE & 1)
            m->victims[slot] = 0;
        else
            __atomic_fetch_or(theirs.kept >> rival % TILE & 1 ? &m->dropped : &m->waiting, victims,
                              __ATOMIC_RELAXED);
    }
    block_barrier();
}

// Follows that up within the tile, in order. Returns the boxes that must go on waiting.
INLINE unsigned pass_on_fates(const tile_memory *m, fates *own) {
    unsigned waiting = m->waiting;
    own->dropped |= m->dropped;
    for (unsigned rest = m->inner_threats & open_in(*own); rest; rest &= ~own->dropped) {
        const int threat = pop_bit(&rest);
        if (waiting >> threat & 1)
            waiting |= m->inner_victims[threat];
        else
            own->dropped |= m->inner_victims[threat];
    }
    return waiting & ~own->dropped;
}

// Every thread holds the same `own`.
INLINE fates settle_tile(const nms_job *job, tile_memory *m, fates own, bool is_rotated) {
    for (int first_tile = 0; open_in(own);) {
        const int start = first_tile * TILE;
        list_rivals(job, m, first_tile);
        list_threats(job, m, start, open_in(own));
        measure_threats(job, m, start, is_rotated);
        first_tile += m->stretch_tiles;
        for (unsigned waiting = ~0U; waiting;) {
            const fates before = own;
            watch_threats(job, m, start, open_in(own));
            waiting = pass_on_fates(m, &own);
            if (first_tile > m->tile) // no rivals are left to find
                own.kept |= open_in(own) & ~waiting;
            if (thread_index() == 0 && own.word != before.word)
                job->ranked.tiles[m->tile].word = own.word;
            block_barrier();
            if (thread_index() == 0)
                m->waiting = 0;
            block_barrier();
        }
    }
    return own;
}

// The kept boxes go after those of all earlier tiles.
INLINE void write_kept(const nms_job *job, tile_memory *m, unsigned kept) {
    const int thread = thread_index(), tile = m->tile;
    const bool is_last = tile == blocks_in_x() - 1;
    if (!kept && !is_last)
        return;
    int earlier = 0;
    for (int other = thread; other < tile; other += THREADS) {
        fates theirs;
        do
            theirs = fates_of(job, other);
        while (open_in(theirs));
        earlier += __builtin_popcount(theirs.kept);
    }
    earlier = sum_over_block(earlier, m->by_warp, THREADS).total;
    if (thread < TILE && kept >> thread & 1)
        ((int64_t *)job->args.keep.data)[earlier + __builtin_popcount(kept & lanes_below())] =
            job->ranked.order[tile * TILE + thread];
    if (thread == 0 && is_last)
        job->ranked.tallies->kept_count = earlier + __builtin_popcount(kept);
}

// Takes the next tile. Returns the fates that need no search, with the places past the last box as
// dropped.
INLINE fates begin_tile(const nms_job *job, tile_memory *m) {
    const int thread = thread_index(), lane = lane_index();
    if (thread == 0) {
        m->tile = __atomic_fetch_add(&job->ranked.tallies->tickets, 1, __ATOMIC_RELAXED);
        m->inner_threats = m->waiting = m->dropped = 0;
    }
    m->by_label[thread] = 0;
    block_barrier();
    const int place = m->tile * TILE + lane;
    const bool exists = place < job->ranked.count;
    if (thread < TILE && exists) {
        m->shapes[lane] = job->ranked.shapes[place];
        m->bounds[lane] = job->ranked.bounds[place];
        const uint64_t label = m->labels[lane] = job->ranked.labels[place];
        if (job->args.labels.values.data)
            __atomic_fetch_or(&m->by_label[bucket_of(label)], 1U << lane, __ATOMIC_RELAXED);
    }
    const bool lacks_bounds = exists && __builtin_isnan(job->ranked.bounds[place].low[0]);
    const fates own = {{.kept = warp_ballot(lacks_bounds), .dropped = warp_ballot(!exists)}};
    if (thread == 0 && own.word)
        job->ranked.tiles[m->tile].word = own.word;
    block_barrier();
    return own;
}

INLINE void suppress_tile(const nms_job *job, bool is_rotated) {
    tile_memory *m = block_memory();
    const fates known = begin_tile(job, m);
    write_kept(job, m, settle_tile(job, m, known, is_rotated).kept);
}

GPU_KERNEL(suppress_upright, nms_job, THREADS, 5 / REAL_WORDS) {
    suppress_tile(job, false);
}
GPU_KERNEL(suppress_rotated, nms_job, THREADS, 3) {
    suppress_tile(job, true);
}

#ifdef ON_HOST
status KERNEL(nms)(const nms_args *args, gpu *device) {
    const nms_job job = {*args, KERNEL(rank_boxes)(device, args)};
    const gpu_grid tiles = {ceil_div(job.ranked.count, TILE)};
    if (args->boxes.shape[1] == 4)
        LAUNCH(device, suppress_upright, tiles, sizeof(tile_memory), &job);
    else
        LAUNCH(device, suppress_rotated, tiles, sizeof(tile_memory), &job);
    nms_tallies tallies = {0};
    gpu_fetch(device, &tallies, job.ranked.tallies, sizeof tallies);
    *args->kept_count = tallies.kept_count;
    return tallies.has_nan ? STATUS_NAN : STATUS_OK;
}
#endif
