// The parallel steps of voxelization, before and after assign_slots.
#include "kernels/points/voxelize.h"

#include "kernels/points/locate.h"
#include "runtime/parallel.h"

static void locate_all(const void *context, range indices, int worker) {
    const locate_voxels_args *args = context;
    for (isize i = indices.begin; i < indices.end; i += LANES) {
        locate_points(args, i, indices.end - i);
    }
}

status KERNEL(locate_voxels)(const locate_voxels_args *args, scratch *memory) {
    const isize count = args->points.shape[0];
    parallel_for(parallel_workers(3 * (double)count), count, locate_all, args);
    return STATUS_OK;
}

static void scatter_points(const void *context, range indices, int worker) {
    const fill_slots_args *args = context;
    for (isize point = indices.begin; point < indices.end; point++) {
        const isize row = row_of_point(args, point);
        if (row >= 0)
            copy_matrix_inline(
                matrix_from((matrix){args->output.data, args->points.shape[1], 1}, row, 0),
                matrix_from(as_matrix(&args->points), point, 0), 1, args->points.shape[1]);
    }
}

status KERNEL(fill_slots)(const fill_slots_args *args, scratch *memory) {
    const isize count = args->points.shape[0], *shape = args->output.shape;
    parallel_zero(args->output.data, shape[0] * shape[1] * shape[2] * (isize)sizeof(real));
    parallel_for(parallel_workers(5 * (double)count), count, scatter_points, args);
    return STATUS_OK;
}
