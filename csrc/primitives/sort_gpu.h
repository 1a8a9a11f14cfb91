// A stable sort of (key, value) pairs. It works in place, and never makes the host wait.
#pragma once

#include "runtime/gpu/launch.h"

typedef struct {
    uint32_t *keys;
    int32_t *values;
} pair_arrays;

typedef struct {
    pair_arrays pairs, spare;
    void *tallies;
} sorter;

// Room for fewer than 2^31 pairs, which can serve several sorts.
sorter reserve_sorter(gpu *device, isize most_pairs);

// By rising key, where none is above `largest`.
void sort_pairs(gpu *device, const sorter *room, isize count, uint32_t largest);
