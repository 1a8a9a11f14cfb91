// What the threads of a warp or a block do together.
#pragma once

#include "runtime/gpu/kernel.h"

INLINE unsigned lanes_below(void) {
    return (1U << lane_index()) - 1;
}

INLINE float warp_swap_float(float value, int lane_bits) {
    union {
        float number;
        int bits;
    } swapped = {value};
    swapped.bits = warp_swap(swapped.bits, lane_bits);
    return swapped.number;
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
