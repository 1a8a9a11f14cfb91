#include "kernels/points/gather_points.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

static void gather_rows(const void *context, range rows, int worker) {
    const gather_points_args *args = context;
    const matrix output = as_matrix(&args->output);
    for (isize row = rows.begin; row < rows.end; row++) {
        const int64_t point =
            READ_ONCE((const int64_t *)args->indices.data + row * args->indices.stride[0]);
        if (!in_range(point, (range){0, args->points.shape[0]})) {
            zero_row(matrix_at(output, row, 0), args->output.shape[1]);
            continue;
        }
        for (int axis = 0; axis < 3; axis++)
            *matrix_at(output, row, axis) = *tensor_at(&args->points, point, axis, 0, 0);
        copy_matrix_inline(matrix_from(output, row, 3),
                           matrix_from(as_matrix(&args->features), point, 0), 1,
                           args->features.shape[1]);
    }
}

status KERNEL(gather_points)(const gather_points_args *args, scratch *memory) {
    const isize *shape = args->output.shape;
    parallel_for(parallel_workers(0.3 * (double)(shape[0] * (shape[1] + 16))), shape[0],
                 gather_rows, args);
    return STATUS_OK;
}
