// The pairs that one tap of a neighbour table has within a block of its output sites.
#pragma once

#include "runtime/tensor.h"

#include <stdatomic.h>

enum { MOST_PAIRS = 1024 };

typedef struct {
    isize count;
    int32_t inputs[MOST_PAIRS], outputs[MOST_PAIRS]; // the outputs count from the block's start
} pair_list;

// An entry that is neither -1 nor below `input_count` empties the list, and sets `bad_index`.
static inline void list_pairs(pair_list *pairs, const tensor *table, isize tap, range block,
                              isize input_count, atomic_bool *bad_index) {
    const isize stride = table->stride[1];
    const int32_t *entries =
        (const int32_t *)table->data + (tap * table->stride[0] + block.begin * stride);
    isize count = 0;
    for (isize i = 0; i < range_size(block); i++) {
        const int32_t input = pairs->inputs[count] = entries[i * stride];
        pairs->outputs[count] = (int32_t)i;
        count += input != -1;
    }
    bool is_bad = false;
    for (isize i = 0; i < count; i++)
        is_bad |= (uint32_t)pairs->inputs[i] >= (uint32_t)input_count;
    if (is_bad)
        *bad_index = true;
    pairs->count = is_bad ? 0 : count;
}
