// A thread sorts one row.
#include "kernels/boxes/sort_vertices.h"

#include "kernels/boxes/vertex_order.h"
#include "runtime/gpu/kernel.h"

enum { THREADS = 128 };

typedef struct {
    sort_vertices_args args;
    int32_t *result;
} sort_job;

GPU_KERNEL(sort_rows, sort_job, THREADS, 8) {
    const isize row = (isize)block_x() * THREADS + thread_index();
    if (row < job->args.output.shape[0] && !sort_row(&job->args, row))
        *job->result = STATUS_BAD_COUNT;
}

#ifdef ON_HOST
status KERNEL(sort_vertices)(const sort_vertices_args *args, gpu *device) {
    const sort_job job = {*args, gpu_status_word(device)};
    LAUNCH(device, sort_rows, (gpu_grid){ceil_div(args->output.shape[0], THREADS)}, 0, &job);
    return gpu_await_status(device, job.result);
}
#endif
