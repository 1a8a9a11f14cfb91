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
    tensor slots;  // (P, 2) int32: a voxel, and a slot in it
    tensor output; // (V, slots, C)
} fill_slots_args;

// Among all the output's slots, or -1 if it names none.
static inline isize row_of_point(const fill_slots_args *args, isize point) {
    const int32_t *own = (const int32_t *)args->slots.data + point * args->slots.stride[0];
    const isize voxel = READ_ONCE(own), slot = READ_ONCE(own + args->slots.stride[1]),
                *shape = args->output.shape;
    return in_range(voxel, (range){0, shape[0]}) && in_range(slot, (range){0, shape[1]})
               ? voxel * shape[1] + slot
               : -1;
}

DECLARE_KERNEL(locate_voxels, locate_voxels_args, UP_TO_256_BITS);
DECLARE_KERNEL(fill_slots, fill_slots_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(locate_voxels, locate_voxels_args, FLOATS);
DECLARE_LAUNCHER(fill_slots, fill_slots_args, FLOATS);
