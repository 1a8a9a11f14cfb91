// Short arrays cost only their launches, so they are sorted in two, each of which merges many runs
// at once: an item's place is the sum of its binary searches in all of them. Long ones get a radix
// sort that moves each item once for each digit. There a tile learns where its items go from the
// counts that earlier tiles publish. Tiles are handed out by ticket, so that those it waits for
// have already started.
#include "primitives/sort_gpu.h"

#include "runtime/gpu/together.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

// ---- Short arrays

enum {
    MERGE_WARPS = 8,
    MERGE_THREADS = MERGE_WARPS * WARP,
    SHORT_RUN = 256,
    MOST_MERGED = 1 << 14
};

typedef struct {
    pair_arrays from, to;
    int count;
} merge_job;

// A block places WARP neighbours, whose searches read much the same addresses. Its warps share the
// runs, and each has several `searches` under way. The runs' lengths are powers of two.
INLINE void merge_runs(const merge_job *job, const int run, const int merged_run,
                       const int searches) {
    int (*places)[WARP] = block_memory();
    const int item = block_x() * WARP + lane_index(), warp = thread_index() / WARP;
    const int begin = item & -merged_run, end = least(begin + merged_run, job->count);
    const uint32_t key = item < end ? job->from.keys[item] : 0;
    const int32_t value = item < end && warp == 0 ? job->from.values[item] : 0;
    const uint64_t own = (uint64_t)key << 32 | (unsigned)item;
    int place = 0;
    for (int first = begin + warp * run; first < end; first += searches * MERGE_WARPS * run) {
        UNROLL_ALL
        for (int search = 0; search < searches; search++) {
            const int start = first + search * MERGE_WARPS * run;
            int before = 0;
            UNROLL_ALL
            for (int width = run; width > 0; width /= 2) {
                const int step = (width + 1) / 2, probe = start + before + step - 1;
                const uint32_t other = job->from.keys[probe < end ? probe : end - 1];
                before +=
                    ((probe < end) & (((uint64_t)other << 32 | (unsigned)probe) < own)) ? step : 0;
            }
            place += before;
        }
    }
    places[warp][lane_index()] = place;
    block_barrier();
    if (warp > 0 || item >= end)
        return;
    UNROLL_ALL
    for (int other = 1; other < MERGE_WARPS; other++)
        place += places[other][lane_index()];
    job->to.keys[begin + place] = key;
    job->to.values[begin + place] = value;
}

GPU_KERNEL(sort_into_runs, merge_job, MERGE_THREADS, 4) {
    merge_runs(job, 1, SHORT_RUN, SHORT_RUN / MERGE_WARPS);
}

GPU_KERNEL(sort_from_runs, merge_job, MERGE_THREADS, 4) {
    merge_runs(job, SHORT_RUN, MOST_MERGED, 2);
}

// ---- Long arrays

// A block has a thread for each digit.
enum { RADIX_BITS = 8, RADIX = 1 << RADIX_BITS, RADIX_ROWS = 16, RADIX_TILE = RADIX * RADIX_ROWS };
enum { RADIX_MOST_PASSES = 4, RADIX_LOOKS = 8 };

// A tile's report for a digit is 0 at first, then 1 + its own count, and then this + the count so
// far.
#define RADIX_INCLUDES_EARLIER 0x80000000U

typedef struct {
    int tickets[RADIX_MOST_PASSES], totals[RADIX_MOST_PASSES][RADIX];
    unsigned reports[][RADIX]; // for each pass and tile
} radix_tallies;

typedef struct {
    pair_arrays from, to;
    radix_tallies *tallies;
    isize count;
    int passes, pass, digit_bits;
} radix_job;

INLINE int radix_digit(const radix_job *job, uint32_t key, int pass) {
    return (int)(key >> pass * job->digit_bits & ((1U << job->digit_bits) - 1));
}

// Before an odd number of passes this also copies the pairs, so that they end in the given arrays.
GPU_KERNEL(sort_count_digits, radix_job, RADIX, 4) {
    int (*totals)[RADIX] = block_memory();
    for (int pass = 0; pass < job->passes; pass++)
        totals[pass][thread_index()] = 0;
    block_barrier();
    for (isize tile = block_x(); tile * RADIX_TILE < job->count; tile += blocks_in_x()) {
        const isize first = tile * RADIX_TILE + thread_index();
        uint32_t keys[RADIX_ROWS];
        int32_t values[RADIX_ROWS];
        UNROLL_ALL
        for (int row = 0; row < RADIX_ROWS; row++) {
            const bool present = first + row * RADIX < job->count;
            keys[row] = present ? job->from.keys[first + row * RADIX] : 0;
            values[row] = present && job->passes % 2 ? job->from.values[first + row * RADIX] : 0;
        }
        UNROLL_ALL
        for (int row = 0; row < RADIX_ROWS; row++) {
            if (first + row * RADIX >= job->count)
                continue;
            for (int pass = 0; pass < job->passes; pass++)
                __atomic_fetch_add(&totals[pass][radix_digit(job, keys[row], pass)], 1,
                                   __ATOMIC_RELAXED);
            if (job->passes % 2) {
                job->to.keys[first + row * RADIX] = keys[row];
                job->to.values[first + row * RADIX] = values[row];
            }
        }
    }
    block_barrier();
    for (int pass = 0; pass < job->passes; pass++)
        if (totals[pass][thread_index()])
            __atomic_fetch_add(&job->tallies->totals[pass][thread_index()],
                               totals[pass][thread_index()], __ATOMIC_RELAXED);
}

// Faster than warp_match, whose time grows with the number of different values. Lane l finds the
// lanes whose low half-digit is l % 16, and likewise for the high one.
INLINE unsigned lanes_with_digit(int digit) {
    unsigned low = ~0U, high = ~0U;
    UNROLL_ALL
    for (int bit = 0; bit < RADIX_BITS / 2; bit++) {
        const unsigned flip = lane_index() & 1 << bit ? 0 : ~0U;
        low &= warp_ballot(digit & 1 << bit) ^ flip;
        high &= warp_ballot(digit & 16 << bit) ^ flip;
    }
    return (unsigned)(warp_get((int)low, digit % 16) & warp_get((int)high, digit / 16));
}

// How often this thread's digit occurs in the earlier tiles. Several reports are read at once.
INLINE unsigned count_in_earlier_tiles(unsigned (*reports)[RADIX], int tile) {
    for (unsigned count = 0;;) {
        unsigned seen[RADIX_LOOKS];
        UNROLL_ALL
        for (int i = 0; i < RADIX_LOOKS; i++)
            seen[i] =
                i < tile ? latest(&reports[tile - 1 - i][thread_index()]) : RADIX_INCLUDES_EARLIER;
        UNROLL_ALL
        for (int i = 0; i < RADIX_LOOKS; i++) {
            if (seen[i] == 0)
                break;
            if (seen[i] >= RADIX_INCLUDES_EARLIER)
                return count + (seen[i] - RADIX_INCLUDES_EARLIER);
            count += seen[i] - 1;
            tile--;
        }
    }
}

typedef struct {
    uint32_t keys[RADIX_TILE]; // sorted here first, so that neighbouring threads write neighbouring
                               // items
    int32_t values[RADIX_TILE];
    int in_warp[RADIX / WARP][RADIX]; // each digit's count, and later its first place in the tile
    int shifts[RADIX];                // from a place in the tile to the one in the array
    int by_warp[WARP], tile;
} radix_memory;

GPU_KERNEL(sort_by_digit, radix_job, RADIX, 2) {
    radix_memory *m = block_memory();
    const int thread = thread_index(), warp = thread / WARP, pass = job->pass;
    if (thread == 0)
        m->tile = __atomic_fetch_add(&job->tallies->tickets[pass], 1, __ATOMIC_RELAXED);
    UNROLL_ALL
    for (int other = 0; other < RADIX / WARP; other++)
        m->in_warp[other][thread] = 0;
    const int digit_start =
        sum_over_block(job->tallies->totals[pass][thread], m->by_warp, RADIX).before;
    const int tile = m->tile, first = warp * WARP * RADIX_ROWS + lane_index();
    const isize begin = (isize)tile * RADIX_TILE;
    const int size = (int)imin(RADIX_TILE, job->count - begin);

    uint32_t keys[RADIX_ROWS]; // the padding comes last in the last tile, and so moves nothing
    int32_t values[RADIX_ROWS];
    int places[RADIX_ROWS];
    UNROLL_ALL
    for (int row = 0; row < RADIX_ROWS; row++)
        keys[row] =
            first + row * WARP < size ? job->from.keys[begin + first + row * WARP] : UINT32_MAX;
    UNROLL_ALL
    for (int row = 0; row < RADIX_ROWS; row++) {
        const int digit = radix_digit(job, keys[row], pass);
        const unsigned alike = lanes_with_digit(digit);
        places[row] = m->in_warp[warp][digit] + __builtin_popcount(alike & lanes_below());
        warp_barrier();
        if (alike >> lane_index() == 1)
            m->in_warp[warp][digit] = places[row] + 1;
        warp_barrier();
    }
    block_barrier();

    unsigned (*reports)[RADIX] = job->tallies->reports + (isize)pass * blocks_in_x();
    volatile unsigned *report = &reports[tile][thread];
    int in_tile = 0;
    UNROLL_ALL
    for (int other = 0; other < RADIX / WARP; other++)
        in_tile += m->in_warp[other][thread];
    *report = 1 + (unsigned)in_tile;
    const int start_in_tile = sum_over_block(in_tile, m->by_warp, RADIX).before;
    UNROLL_ALL
    for (int other = 0, start = start_in_tile; other < RADIX / WARP; other++) {
        const int count = m->in_warp[other][thread];
        m->in_warp[other][thread] = start;
        start += count;
    }
    block_barrier();

    UNROLL_ALL
    for (int row = 0; row < RADIX_ROWS; row++) {
        values[row] = first + row * WARP < size ? job->from.values[begin + first + row * WARP] : 0;
        places[row] += m->in_warp[warp][radix_digit(job, keys[row], pass)];
        m->keys[places[row]] = keys[row];
    }
    const unsigned earlier = count_in_earlier_tiles(reports, tile);
    *report = RADIX_INCLUDES_EARLIER + earlier + (unsigned)in_tile;
    m->shifts[thread] = digit_start + (int)earlier - start_in_tile;
    UNROLL_ALL
    for (int row = 0; row < RADIX_ROWS; row++)
        m->values[places[row]] = values[row];
    block_barrier();
    UNROLL_ALL
    for (int row = 0; row < RADIX_ROWS; row++) {
        const int place = row * RADIX + thread;
        if (place >= size)
            continue;
        const int target = place + m->shifts[radix_digit(job, m->keys[place], pass)];
        job->to.keys[target] = m->keys[place];
        job->to.values[target] = m->values[place];
    }
}

#ifdef ON_HOST
static isize tally_bytes(isize count, int passes) {
    return (isize)sizeof(radix_tallies) +
           passes * ceil_div(count, RADIX_TILE) * (isize)sizeof(unsigned[RADIX]);
}

sorter reserve_sorter(gpu *device, isize most_pairs) {
    return (sorter){
        {GPU_ARRAY(device, uint32_t, most_pairs), GPU_ARRAY(device, int32_t, most_pairs)},
        {GPU_ARRAY(device, uint32_t, most_pairs), GPU_ARRAY(device, int32_t, most_pairs)},
        device->take(device, tally_bytes(most_pairs, RADIX_MOST_PASSES))};
}

static void sort_by_merging(gpu *device, const sorter *room, int count) {
    const merge_job there = {room->pairs, room->spare, count}, back = {there.to, there.from, count};
    const gpu_grid blocks = {ceil_div(count, WARP)};
    LAUNCH(device, sort_into_runs, blocks, sizeof(int[MERGE_THREADS]), &there);
    LAUNCH(device, sort_from_runs, blocks, sizeof(int[MERGE_THREADS]), &back);
}

static void sort_by_digits(gpu *device, const sorter *room, isize count, int key_bits) {
    const int passes = (int)ceil_div(key_bits, RADIX_BITS);
    const isize tiles = ceil_div(count, RADIX_TILE);
    const pair_arrays arrays[2] = {room->pairs, room->spare};
    radix_job job = {room->pairs, room->spare, room->tallies,
                     count,       passes,      .digit_bits = (int)ceil_div(key_bits, passes)};
    gpu_zero(device, job.tallies, tally_bytes(count, passes));
    LAUNCH(device, sort_count_digits, (gpu_grid){imin(tiles, 4 * device->processors)},
           sizeof job.tallies->totals, &job);
    for (; job.pass < passes; job.pass++) {
        job.from = arrays[(passes - job.pass) % 2], job.to = arrays[1 - (passes - job.pass) % 2];
        LAUNCH(device, sort_by_digit, (gpu_grid){tiles}, sizeof(radix_memory), &job);
    }
}

void sort_pairs(gpu *device, const sorter *room, isize count, uint32_t largest) {
    if (count < 2 || largest == 0)
        return;
    if (count <= MOST_MERGED)
        sort_by_merging(device, room, (int)count);
    else
        sort_by_digits(device, room, count, 32 - __builtin_clz(largest));
}
#endif
