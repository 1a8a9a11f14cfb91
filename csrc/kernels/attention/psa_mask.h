#pragma once

#include "runtime/dispatch.h"

// Forward fills `map` from `masks`. Backward copies the other way, on a CPU into zeroed `masks`.
typedef struct {
    tensor masks; // (N, mask_height * mask_width, H, W)
    tensor map;   // (N, H * W, H, W)
    isize mask_height, mask_width;
    isize centre_row, centre_column;
    bool distribute, backward;
} psa_mask_args;

DECLARE_KERNEL(psa_mask, psa_mask_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(psa_mask, psa_mask_args, FLOATS);
