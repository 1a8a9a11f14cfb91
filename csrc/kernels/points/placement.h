// Where points lie in a 3D box: the one inside test of every point operator, on a CPU or a GPU.
#pragma once

#include "primitives/geometry/box.h"

INLINE void lower_to_bottom(box *b) {
    b->z -= b->depth / 2;
}

typedef struct {
    dvec local[3]; // from the centre along x and y, and from the bottom
    dvec_mask is_inside;
} placement;

// For a box whose z is its bottom.
INLINE placement place_in(const box *b, dvec x, dvec y, dvec z) {
    const dvec dx = x - b->x, dy = y - b->y, up = z - b->z;
    const dvec along = dx * b->cos + dy * b->sin, across = dy * b->cos - dx * b->sin;
    return (placement){{along, across, up},
                       (dvec_abs(along) < b->w / 2) & (dvec_abs(across) < b->h / 2) & (up >= 0) &
                           (up <= b->depth)};
}

// A box's grid along one axis.
typedef struct {
    double start, voxel_size, last;
} grid_axis;

INLINE grid_axis grid_along(int axis, double length, isize voxels) {
    return (grid_axis){axis < 2 ? -(length / 2) : 0, length / (double)voxels, (double)(voxels - 1)};
}

INLINE dvec_int32 voxel_along(grid_axis grid, dvec local) {
    const dvec position = (local - grid.start) / grid.voxel_size;
    return __builtin_convertvector(dvec_clamp(position, (dvec){0}, dvec_splat(grid.last)),
                                   dvec_int32);
}
