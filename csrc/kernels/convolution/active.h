// The positions that a masked convolution computes, and the pixels that they read.
#pragma once

#include "kernels/convolution/deform_conv.h"
#include "primitives/image/block.h"

BUILT_FOR(UP_TO_512_BITS);

typedef struct {
    isize *starts, *positions; // image n has positions[starts[n]] up to positions[starts[n + 1]]
    isize count, most;         // in all, and in any one image
    footprint *reads;          // of each, or NULL if they cover too much to be worth listing
} active_positions;

active_positions KERNEL(list_active)(const deform_conv_args *args, scratch *memory);
