// The cells around one centre, for either processor.
#pragma once

#include "kernels/neighbours/voxel_query.h"
#include "runtime/strided.h"

typedef struct {
    const int32_t *grid; // NULL if the centre names no batch
    range spans[3];      // along z, y and x
    real centre[3];
} voxel_window;

INLINE voxel_window window_around(const voxel_query_args *args, isize centre) {
    const int32_t *cell = (const int32_t *)args->cells.data + centre * args->cells.stride[0];
    const isize batch = READ_ONCE(cell);
    voxel_window w = {0};
    if (in_range(batch, (range){0, args->table.shape[0]}))
        w.grid = (const int32_t *)args->table.data + batch * args->table.stride[0];
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        const isize own = READ_ONCE(cell + (1 + axis) * args->cells.stride[1]);
        w.spans[axis] = clip_range(own - args->reach[axis], own + args->reach[axis] + 1,
                                   args->table.shape[1 + axis]);
        w.centre[axis] = *matrix_at(as_matrix(&args->centres), centre, axis);
    }
    return w;
}

INLINE bool is_within(const voxel_query_args *args, const voxel_window *w, int32_t point) {
    real square = 0;
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        const real gap = *matrix_at(as_matrix(&args->points), point, axis) - w->centre[axis];
        square += gap * gap;
    }
    return square <= (real)args->radius * (real)args->radius;
}
