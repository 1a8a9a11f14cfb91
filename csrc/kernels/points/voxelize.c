// The parallel steps of voxelization, before and after assign_slots.
#include "kernels/points/voxelize.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

// Subtracts and divides in `real`, not in double, so that float32 results equal mmcv's.
static void locate_points(const void *context, range indices, int worker) {
    const locate_voxels_args *args = context;
    for (isize i = indices.begin; i < indices.end; i += LANES) {
        vec_int32 cell[3], inside = ~(vec_int32){0};
        UNROLL
        for (int axis = 0; axis < 3; axis++) {
            const vec value = vec_load_first(tensor_at(&args->points, i, axis, 0, 0),
                                             args->points.stride[0], indices.end - i);
            const vec position = (value - (real)args->origin[axis]) / (real)args->size[axis];
            cell[axis] = __builtin_convertvector(
                vec_floor(vec_clamp(position, vec_splat(-1), vec_splat((real)MAX_GRID_CELLS))),
                vec_int32);
            const int32_t last = (int32_t)args->grid[axis] - 1;
            const vec_int32 rounded_out =
                (cell[axis] > last) &
                __builtin_convertvector(value < (real)args->end[axis], vec_int32);
            cell[axis] = (rounded_out & last) | (~rounded_out & cell[axis]);
            inside &= (cell[axis] >= 0) & (cell[axis] <= last);
        }
        int32_t *to = (int32_t *)args->coordinates.data + 3 * i;
        for (isize lane = 0; lane < imin(LANES, indices.end - i); lane++)
            for (int axis = 0; axis < 3; axis++)
                *to++ = (cell[2 - axis] | ~inside)[lane];
    }
}

status KERNEL(locate_voxels)(const locate_voxels_args *args, scratch *memory) {
    const isize count = args->points.shape[0];
    parallel_for(parallel_workers(3 * (double)count), count, locate_points, args);
    return STATUS_OK;
}

static void scatter_points(const void *context, range indices, int worker) {
    const fill_slots_args *args = context;
    for (isize point = indices.begin; point < indices.end; point++) {
        const int64_t slot =
            READ_ONCE((const int64_t *)args->slots.data + point * args->slots.stride[0]);
        if (in_range(slot, (range){0, args->output.shape[0]}))
            copy_matrix_inline(matrix_from(as_matrix(&args->output), slot, 0),
                               matrix_from(as_matrix(&args->points), point, 0), 1,
                               args->points.shape[1]);
    }
}

status KERNEL(fill_slots)(const fill_slots_args *args, scratch *memory) {
    const isize count = args->points.shape[0], *shape = args->output.shape;
    parallel_zero(args->output.data, shape[0] * shape[1] * (isize)sizeof(real));
    parallel_for(parallel_workers(5 * (double)count), count, scatter_points, args);
    return STATUS_OK;
}
