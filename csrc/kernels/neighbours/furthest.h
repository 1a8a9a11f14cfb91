#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor points; // (N, D), or with distances (B, N, N)
    tensor ends;   // (B,) int64: where each cloud's rows end
    tensor picks;  // (B, M) int32
} furthest_args;

DECLARE_KERNEL(furthest_points, furthest_args, UP_TO_256_BITS);
DECLARE_KERNEL(furthest_by_distances, furthest_args, UP_TO_256_BITS);
