#pragma once

#include "runtime/dispatch.h"

// Numbers the first V voxels in order of appearance, and gives their first points a slot each.
typedef struct {
    tensor coordinates; // (P, 3) int32
    tensor slots;       // (P,) int64: voxel * max_points + rank, or -1
    tensor voxels;      // (V, 3) int32
    tensor counts;      // (V,) int32
    isize max_points;
    isize *used; // how many of the V were needed
} assign_slots_args;

DECLARE_KERNEL(assign_slots, assign_slots_args, ONE_COPY);
