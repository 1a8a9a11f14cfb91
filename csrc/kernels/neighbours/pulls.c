#include "kernels/neighbours/pulls.h"

#include "kernels/neighbours/pull_along.h"
#include "runtime/parallel.h"

static void pull_rows(const void *context, range rows, int worker) {
    const pulls_args args = *(const pulls_args *)context;
    const isize *shape = args.queries.shape;
    for (isize row = rows.begin; row < rows.end; row++)
        for (isize axis = 0; axis < shape[2]; axis++)
            pull_along(&args, row / shape[1], row % shape[1], axis);
}

status KERNEL(find_pulls)(const pulls_args *args, scratch *memory) {
    const isize *shape = args->queries.shape, rows = shape[0] * shape[1];
    const double terms = (double)(rows * shape[2]) * (double)(args->matches.shape[2] + 1);
    parallel_for(parallel_workers(4 * terms), rows, pull_rows, args);
    return STATUS_OK;
}
