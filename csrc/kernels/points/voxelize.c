// The parallel steps of voxelization, before and after assign_slots.
#include "kernels/points/voxelize.h"

#include "kernels/points/locate.h"
#include "runtime/parallel.h"

static void locate_all(const void *context, range indices, int worker) {
    const locate_voxels_args args = *(const locate_voxels_args *)context;
    isize i = indices.begin;
    for (; i + LANES <= indices.end; i += LANES)
        locate_points(&args, i, LANES);
    locate_points(&args, i, indices.end - i);
}

status KERNEL(locate_voxels)(const locate_voxels_args *args, scratch *memory) {
    const isize count = args->points.shape[0];
    parallel_for(parallel_workers(3 * (double)count), count, locate_all, args);
    return STATUS_OK;
}

static void scatter_points(const void *context, range indices, int worker) {
    const fill_slots_args args = *(const fill_slots_args *)context;
    const matrix points = as_matrix(&args.points);
    const isize columns = args.points.shape[1];
    for (isize point = indices.begin; point < indices.end; point++) {
        const isize row = row_of_point(&args, point);
        if (row < 0)
            continue;
        real *to = (real *)args.output.data + row * columns;
        isize column = 0;
        for (; points.column_stride == 1 && column + 4 <= columns; column += 4)
            memcpy(to + column, matrix_at(points, point, column), 4 * sizeof(real));
        for (; column < columns; column++)
            to[column] = *matrix_at(points, point, column);
    }
}

status KERNEL(fill_slots)(const fill_slots_args *args, scratch *memory) {
    const isize count = args->points.shape[0], *shape = args->output.shape;
    parallel_zero(args->output.data, shape[0] * shape[1] * shape[2] * (isize)sizeof(real));
    parallel_for(parallel_workers(5 * (double)count), count, scatter_points, args);
    return STATUS_OK;
}
