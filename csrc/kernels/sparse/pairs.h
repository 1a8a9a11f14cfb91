// The pairs that one tap of a neighbour table has within a block of its output sites.
#pragma once

#include "runtime/vector.h"

#include <stdatomic.h>

enum { MOST_PAIRS = 1024 };

typedef struct {
    isize count;
    int32_t inputs[MOST_PAIRS], outputs[MOST_PAIRS]; // the outputs count from the block's start
} pair_list;

// Bit i is set if entry i is not -1, for the first 64 of `count`.
INLINE uint64_t used_entries(const int32_t *entries, isize stride, isize count) {
    uint64_t bits = 0;
    if (stride != 1 || count < 64) {
        for (isize i = 0; i < imin(count, 64); i++)
            bits |= (uint64_t)(entries[i * stride] != -1) << i;
        return bits;
    }
    UNROLL
    for (int i = 0; i < 64; i += LANES) {
        vec_int32 lanes;
        memcpy(&lanes, entries + i, sizeof lanes);
        bits |= (uint64_t)vec_bits(__builtin_convertvector(lanes != -1, vec_mask)) << i;
    }
    return bits;
}

// An entry that is neither -1 nor below `input_count` empties the list, and sets `bad_index`.
static inline void list_pairs(pair_list *pairs, const tensor *table, isize tap, range block,
                              isize input_count, atomic_bool *bad_index) {
    const isize stride = table->stride[1];
    const int32_t *entries =
        (const int32_t *)table->data + (tap * table->stride[0] + block.begin * stride);
    isize count = 0;
    bool is_bad = false;
    for (isize first = 0; first < range_size(block); first += 64) {
        const int32_t *word = entries + first * stride;
        UNROLL
        for (isize i = 0; i < 64; i += CACHE_LINE / sizeof *word) // the next tap is a new stream
            __builtin_prefetch(word + table->stride[0] + i);
        for (uint64_t bits = used_entries(word, stride, range_size(block) - first); bits;
             bits &= bits - 1) {
            const int i = __builtin_ctzll(bits);
            const int32_t input = pairs->inputs[count] = READ_ONCE(word + i * stride);
            is_bad |= (uint32_t)input >= (uint32_t)input_count;
            pairs->outputs[count++] = (int32_t)first + i;
        }
    }
    if (is_bad)
        *bad_index = true;
    pairs->count = is_bad ? 0 : count;
}
