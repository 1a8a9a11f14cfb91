// A thread moves one channel of one site.
#include "kernels/sparse/dense.h"

#include "kernels/sparse/checks_gpu.h"

enum { THREADS = 256 };

typedef struct {
    dense_args args;
    const int32_t *result;
} move_job;

// NULL off the grids.
INLINE real *cell_of(const dense_args *args, isize site, isize channel) {
    const tensor *sites = &args->sites.coordinates;
    const isize batch = entry_at(sites, site, 0);
    bool is_on_grid = in_range(batch, (range){0, args->dense.shape[0]});
    isize cell = 0;
    UNROLL_ALL
    for (int axis = 0; axis < MOST_SPARSE_AXES; axis++) {
        if (axis + 1 < sites->shape[1] && is_on_grid) {
            const isize position = entry_at(sites, site, axis + 1),
                        size = args->sites.axes[axis].size;
            is_on_grid = in_range(position, (range){0, size});
            cell = cell * size + position;
        }
    }
    return is_on_grid ? tensor_at(&args->dense, batch, channel, cell, 0) : NULL;
}

GPU_KERNEL(move_channels, move_job, THREADS, 4) {
    const dense_args *args = &job->args;
    FOR_OWN_ITEMS (item, args->rows.shape[0] * args->rows.shape[1], THREADS) {
        isize site = item;
        const isize channel = take_digit(&site, args->rows.shape[1]);
        real *row = tensor_at(&args->rows, site, channel, 0, 0),
             *cell = cell_of(args, site, channel);
        if (args->is_backward)
            *row = cell ? *cell : NAN;
        else if (cell)
            *cell = unless_refused(job->result, *row);
    }
}

#ifdef ON_HOST
status KERNEL(move_sites)(const dense_args *args, gpu *device) {
    const isize *shape = args->dense.shape;
    const move_job job = {*args,
                          args->is_backward ? NULL : check_sites(device, &args->sites, shape[0])};
    const status checked = gpu_await_status(device, job.result);
    if (checked != STATUS_OK)
        return checked;
    if (!args->is_backward)
        gpu_zero(device, args->dense.data, shape[0] * shape[1] * shape[2] * (isize)sizeof(real));
    LAUNCH(device, move_channels, blocks_for(args->rows.shape[0] * shape[1], THREADS), 0, &job);
    return STATUS_OK;
}
#endif
