#pragma once

#include "runtime/dispatch.h"

#define MAX_GRID_CELLS ((isize)1 << 30) // along one axis

// Each point's voxel as (z, y, x), or -1 three times.
typedef struct {
    tensor points;      // (P, 3)
    tensor coordinates; // (P, 3) int32
    double origin[3], size[3];
    double end[3]; // a point below it that rounds to beyond the last voxel belongs to that one
    isize grid[3];
} locate_voxels_args;

typedef struct {
    tensor points; // (P, C)
    tensor slots;  // (P,) int64; a value that names no row is skipped
    tensor output; // (V * max_points, C)
} fill_slots_args;

DECLARE_KERNEL(locate_voxels, locate_voxels_args, UP_TO_256_BITS);
DECLARE_KERNEL(fill_slots, fill_slots_args, UP_TO_256_BITS);
