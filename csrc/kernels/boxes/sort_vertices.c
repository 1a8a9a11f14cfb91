#include "kernels/boxes/sort_vertices.h"

#include "kernels/boxes/vertex_order.h"
#include "runtime/parallel.h"

typedef struct {
    const sort_vertices_args *args;
    _Atomic status *result;
} sort_job;

static void sort_rows(const void *context, range rows, int worker) {
    const sort_job *job = context;
    for (isize row = rows.begin; row < rows.end; row++)
        if (!sort_row(job->args, row))
            *job->result = STATUS_BAD_COUNT;
}

status KERNEL(sort_vertices)(const sort_vertices_args *args, scratch *memory) {
    const isize rows = args->output.shape[0];
    _Atomic status result = STATUS_OK;
    parallel_for(parallel_workers(150 * (double)rows), rows, sort_rows, &(sort_job){args, &result});
    return result;
}
