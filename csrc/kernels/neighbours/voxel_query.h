#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor points, centres; // (N, 3), (M, 3)
    tensor cells;           // (M, 4) int32: each centre's batch, z, y and x, on the grid or off it
    tensor table;           // (B, Z, Y, X) int32: each cell's point, or a negative number
    isize reach[3];         // in cells, along z, y and x
    double radius;
    tensor indices, counts; // (M, K) and (M,) int32
} voxel_query_args;

DECLARE_KERNEL(voxel_query, voxel_query_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(voxel_query, voxel_query_args, FLOATS);
