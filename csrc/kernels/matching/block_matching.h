// Correlation's forward pass, one window at a time. It suits wide windows that lie far apart.
#pragma once

#include "kernels/matching/correlation.h"

BUILT_FOR(UP_TO_512_BITS);

// In cycles for one image, roughly. It is infinite for a call that this way cannot take.
double KERNEL(estimate_block_matching)(const correlation_args *args);
status KERNEL(match_blocks)(const correlation_args *args, scratch *memory);
