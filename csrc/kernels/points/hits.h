#pragma once

#include "runtime/dispatch.h"

// The occupied voxels of all boxes. Voxel k is number cells[k] in the row-major (R, ox, oy, oz)
// grid, and holds points[starts[k]] up to points[starts[k + 1]]. Both cells and points rise.
typedef struct {
    int64_t *cells, *starts, *points;
    isize voxels;
} hit_list;

typedef struct {
    tensor boxes, points; // (R, 7), (P, 3)
    isize grid[3];
    isize cap; // a voxel keeps its first `cap` points
    bool z_at_centre;
    double rim; // of a box in x and y: the grid leaves it out, and its points join the outer voxels
    isize most_hits;
    hit_list *result; // in scratch memory; left as it is if more than `most_hits` would be kept
} find_hits_args;

DECLARE_KERNEL(find_hits, find_hits_args, UP_TO_256_BITS);
