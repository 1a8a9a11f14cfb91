// Attention's levels lie on the GPU, so a kernel checks them, and makes a table for the others.
// Every level of that table has as many points: counts of 3, 6 and 3 list the second one twice.
#pragma once

#include "kernels/attention/deformable.h"
#include "runtime/gpu/launch.h"

typedef struct {
    int32_t status;    // first, so that the table is its own status word
    bool are_in_a_row; // but for repeats, each pixel is on one level, and those come in order
    level levels[];    // one that does not fit is empty, and starts at -1
} level_table;

static inline bool is_same_level(level a, level b) {
    return a.first == b.first && a.area == b.area;
}

isize points_per_listed_level(const deformable_attention_args *args); // at least 1
const level_table *tabulate_levels(gpu *device, const deformable_attention_args *args);
