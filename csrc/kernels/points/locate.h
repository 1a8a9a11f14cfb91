// The voxels of a vector of points, for either processor.
#pragma once

#include "kernels/points/voxelize.h"
#include "runtime/strided.h"

// Subtracts and divides in `real`, not in double, so that float32 results equal mmcv's.
INLINE void locate_points(const locate_voxels_args *args, isize first, isize count) {
    vec_int32 cell[3], inside = ~(vec_int32){0};
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        const vec value = vec_load_first(tensor_at(&args->points, first, axis, 0, 0),
                                         args->points.stride[0], count);
        const vec position = (value - (real)args->origin[axis]) / (real)args->size[axis];
        cell[axis] = __builtin_convertvector(
            vec_floor(vec_clamp(position, vec_splat(-1), vec_splat((real)MAX_GRID_CELLS))),
            vec_int32);
        const int32_t last = (int32_t)args->grid[axis] - 1;
        const vec_int32 rounded_out =
            (cell[axis] > last) & __builtin_convertvector(value < (real)args->end[axis], vec_int32);
        cell[axis] = (rounded_out & last) | (~rounded_out & cell[axis]);
        inside &= (cell[axis] >= 0) & (cell[axis] <= last);
    }
    int32_t *to = (int32_t *)args->coordinates.data + 3 * first;
    for (isize lane = 0; lane < imin(LANES, count); lane++)
        for (int axis = 0; axis < 3; axis++)
            *to++ = (cell[2 - axis] | ~inside)[lane];
}
