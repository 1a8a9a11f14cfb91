// What the threads of a warp or a block do together.
#pragma once

#include "runtime/gpu/kernel.h"

INLINE unsigned lanes_below(void) {
    return (1U << lane_index()) - 1;
}

typedef union {
    real number;
    int words[REAL_WORDS];
} real_words;

INLINE real warp_get_real(real value, int lane) {
    real_words own = {value};
    UNROLL_ALL
    for (int i = 0; i < REAL_WORDS; i++)
        own.words[i] = warp_get(own.words[i], lane);
    return own.number;
}

INLINE real warp_swap_real(real value, int lane_bits) {
    real_words own = {value};
    UNROLL_ALL
    for (int i = 0; i < REAL_WORDS; i++)
        own.words[i] = warp_swap(own.words[i], lane_bits);
    return own.number;
}

// The sum of the values of this lane and those below it.
INLINE int warp_running_sum(int value) {
    UNROLL_ALL
    for (int step = 1; step < WARP; step *= 2) {
        const int below = warp_get(value, lane_index() - step);
        value += lane_index() >= step ? below : 0;
    }
    return value;
}

typedef struct {
    int before, total;
} block_sum;

// Has one barrier. `by_warp` is block memory, which may be used again only after another.
INLINE block_sum sum_over_block(int value, int by_warp[WARP], int threads) {
    const int warp = thread_index() / WARP, within_warp = warp_running_sum(value);
    if (lane_index() == WARP - 1)
        by_warp[warp] = within_warp;
    block_barrier();
    const int own = lane_index() < threads / WARP ? by_warp[lane_index()] : 0,
              ends = warp_running_sum(own);
    return (block_sum){warp_get(ends - own, warp) + within_warp - value, warp_get(ends, WARP - 1)};
}

// 2 to this power of threads share `count` things.
INLINE int bits_to_share(isize count) {
    int bits = 0;
    while (1 << bits < imin(count, WARP))
        bits++;
    return bits;
}

// A team is 2^bits neighbouring threads, who share the `count` terms of one sum.
static inline int team_bits_for(isize count, int threads) {
    enum { TERMS_EACH = 4 };
    int bits = 0;
    while (2 << bits <= imin(count / TERMS_EACH, threads))
        bits++;
    return bits;
}

INLINE double warp_swap_double(double value, int lane_bits) {
    const uint64_t bits = (double_bits){value}.bits;
    const uint32_t low = (uint32_t)warp_swap((int)bits, lane_bits),
                   high = (uint32_t)warp_swap((int)(bits >> 32), lane_bits);
    return (double_bits){.bits = (uint64_t)high << 32 | low}.number;
}

// Gives each member the sum of the team's values, or the largest. The whole block must take part,
// and its memory must hold a double for each warp.
INLINE double reduce_team(double value, int team_bits, const bool is_maximum) {
    for (int bit = 1; bit < least(1 << team_bits, WARP); bit *= 2) {
        const double other = warp_swap_double(value, bit);
        value = is_maximum ? greater(value, other) : value + other;
    }
    const int warps = (1 << team_bits) / WARP, warp = thread_index() / WARP;
    if (warps < 2)
        return value;
    double *by_warp = block_memory();
    block_barrier();
    if (lane_index() == 0)
        by_warp[warp] = value;
    block_barrier();
    by_warp += warp & -warps;
    value = by_warp[0];
    for (int i = 1; i < warps; i++)
        value = is_maximum ? greater(value, by_warp[i]) : value + by_warp[i];
    return value;
}

// One thread's share, when some threads zero memory together.
INLINE void zero_together(void *memory, isize bytes, isize thread, isize threads) {
    char *const start = memory;
    const int head = (int)imin((isize)(-(uintptr_t)memory % 16), bytes),
              tail = (int)((bytes - head) & 15);
    UNROLL_NONE
    for (isize at = head + 16 * thread; at < bytes - tail; at += 16 * threads)
        *(words4 *)(start + at) = (words4){0};
    UNROLL_NONE
    for (isize i = thread; i < head + tail; i += threads)
        start[i < head ? i : bytes - 1 - (i - head)] = 0;
}
