#pragma once

#include "runtime/dispatch.h"

// Numbers the distinct rows of `coordinates` in lexicographic order. Voxel v holds
// points[starts[v]] up to points[starts[v + 1]], in rising order.
typedef struct {
    tensor coordinates;    // (P, D) int32
    tensor voxel_of_point; // (P,) int32, or -1
    tensor starts, points; // (P + 1,), (P,) int64, of which only the start is written
    bool keep_negative;    // or else a row with a negative entry has no voxel
    isize *voxels;
} sort_by_voxel_args;

DECLARE_KERNEL(sort_by_voxel, sort_by_voxel_args, ONE_COPY);
