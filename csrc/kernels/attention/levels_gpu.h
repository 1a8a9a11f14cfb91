// Attention's levels lie on the GPU, so a kernel checks them, and makes a table for the others.
#pragma once

#include "kernels/attention/deformable.h"
#include "runtime/gpu/launch.h"

typedef struct {
    int32_t status;    // first, so that the table is its own status word
    bool are_in_a_row; // each pixel is on one level, and those come in order
    level levels[];    // one that does not fit is empty, and starts at -1
} level_table;

const level_table *tabulate_levels(gpu *device, const deformable_attention_args *args);
