#pragma once

#include "runtime/dispatch.h"

#define MAX_GRID_CELLS ((isize)1 << 30) // along one axis

// Each point's voxel as (z, y, x), or -1 three times.
typedef struct {
    tensor points;      // (P, 3)
    tensor coordinates; // (P, 3) int32
    double origin[3], size[3];
    isize grid[3];
} locate_voxels_args;

// Numbers the first V voxels in order of appearance, and gives their first points a slot each.
typedef struct {
    tensor coordinates; // (P, 3) int32
    tensor slots;       // (P,) int64: voxel * max_points + rank, or -1
    tensor voxels;      // (V, 3) int32
    tensor counts;      // (V,) int32
    isize max_points;
    isize *used; // how many of the V were needed
} assign_slots_args;

typedef struct {
    tensor points; // (P, C)
    tensor slots;  // (P,) int64; a value that names no row is skipped
    tensor output; // (V * max_points, C)
} fill_slots_args;

DECLARE_KERNEL(locate_voxels, locate_voxels_args);
DECLARE_KERNEL(assign_slots, assign_slots_args);
DECLARE_KERNEL(fill_slots, fill_slots_args);
