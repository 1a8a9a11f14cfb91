#pragma once

#include "runtime/dispatch.h"

typedef struct {
    int used, fullest; // how many voxels were needed, and their largest count
} slot_sizes;

// Numbers the first V voxels in order of appearance, and gives their first points a slot each.
typedef struct {
    tensor coordinates; // (P, 3) int32
    tensor slots;       // (P, 2) int32: the voxel and the slot in it, or -1 and anything
    tensor voxels;      // (V, 3) int32
    tensor counts;      // (V,) int32
    isize max_points;
    slot_sizes *sizes;
} assign_slots_args;

DECLARE_KERNEL(assign_slots, assign_slots_args, ONE_COPY);
DECLARE_LAUNCHER(assign_slots, assign_slots_args, INTEGERS);
