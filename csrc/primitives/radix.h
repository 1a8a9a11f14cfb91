// A stable sort of integer keys, in time linear in their count.
#pragma once

#include "runtime/dispatch.h"

BUILT_FOR(ONE_COPY);

typedef struct {
    uint64_t key;
    isize index;
} keyed;

// Keys are below 2^bits. `spare` is as large as `items`. Returns whichever of the two has the
// result.
keyed *radix_sort(keyed *items, keyed *spare, isize count, int bits);

// The bits that hold every number up to this one.
static inline int bits_for(uint64_t largest) {
    return largest ? 64 - __builtin_clzll(largest) : 0;
}

// The first item from `place` on whose key differs from the one before it.
static inline isize next_new_key(const keyed *sorted, isize count, isize place) {
    while (place > 0 && place < count && sorted[place].key == sorted[place - 1].key)
        place++;
    return place;
}
