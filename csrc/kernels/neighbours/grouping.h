#pragma once

#include "runtime/dispatch.h"

// Slot (m, s) of the output is the sum over k of point indices[m, s, k], times its weight if there
// are weights. An index that names no point counts as 0. The backward pass reads the gradient from
// `grouped` and writes `features`.
typedef struct {
    tensor features;         // (B, C, N), in memory as (B, N, C) if stacked
    tensor indices, weights; // (B, M, S, K), int64 and optional
    tensor grouped;          // (B, C, M, S), in memory as (B, M, C, S) if stacked
    bool is_stacked;         // a GPU then takes -1 for no point, and checks no index
    bool has_int32_indices;  // only on a GPU
} grouping_args;

DECLARE_KERNEL(grouping_forward, grouping_args, UP_TO_512_BITS);
DECLARE_KERNEL(grouping_backward, grouping_args, UP_TO_512_BITS);
// Reads the gradient from `grouped`, and writes that of the weights to `weights`.
DECLARE_KERNEL(weight_slopes, grouping_args, UP_TO_512_BITS);
DECLARE_LAUNCHER(grouping_forward, grouping_args, FLOATS);
DECLARE_LAUNCHER(grouping_backward, grouping_args, FLOATS);
DECLARE_LAUNCHER(weight_slopes, grouping_args, FLOATS);
