#pragma once

#include "primitives/clouds.h"

typedef struct {
    tensor points; // (N, D), or with distances (B, N, N)
    cloud_sizes clouds;
    tensor picks; // (B, M) int32
} furthest_args;

DECLARE_KERNEL(furthest_points, furthest_args, UP_TO_256_BITS);
DECLARE_KERNEL(furthest_by_distances, furthest_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(furthest_points, furthest_args, FLOATS);
