// A task moves some of the sorted sites, a few channels at a time: neighbours then share cache
// lines on both sides.
#include "kernels/sparse/dense.h"

#include "kernels/sparse/site_keys.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"

enum { SITES = 128, CHANNELS = 8 };

typedef struct {
    const dense_args *args;
    sorted_sites sites;
} move_job;

static real *cell_of(const move_job *job, uint64_t key) {
    const key_layout *layout = &job->sites.layout;
    isize cell = 0;
    for (isize axis = 0; axis < layout->axes; axis++)
        cell = cell * job->args->sites.axes[axis].size + position_in(key, layout, axis);
    return tensor_at(&job->args->dense, (isize)(key >> layout->batch_shift), 0, cell, 0);
}

static void move_blocks(const void *context, range blocks, int worker) {
    const move_job *job = context;
    const dense_args *args = job->args;
    const isize channels = args->rows.shape[1], row_step = args->rows.stride[1],
                cell_step = args->dense.stride[1];
    for (isize block = blocks.begin; block < blocks.end; block++) {
        const keyed *sites = job->sites.items + block * SITES;
        const isize count = imin(SITES, job->sites.count - block * SITES);
        real *rows[SITES], *cells[SITES];
        for (isize i = 0; i < count; i++)
            rows[i] = tensor_at(&args->rows, sites[i].index, 0, 0, 0),
            cells[i] = cell_of(job, sites[i].key);
        for (isize first = 0; first < channels; first += CHANNELS) {
            for (isize i = 0; i < count; i++) {
                for (isize c = first; c < imin(first + CHANNELS, channels); c++) {
                    if (args->is_backward)
                        rows[i][c * row_step] = cells[i][c * cell_step];
                    else
                        cells[i][c * cell_step] = rows[i][c * row_step];
                }
            }
        }
    }
}

status KERNEL(move_sites)(const dense_args *args, scratch *memory) {
    move_job job = {args};
    const status sorted = sort_sites(&args->sites, &job.sites, memory);
    const isize count = job.sites.count;
    if (sorted != STATUS_OK || count == 0)
        return sorted;
    if ((isize)(job.sites.items[count - 1].key >> job.sites.layout.batch_shift) >=
        args->dense.shape[0])
        return STATUS_BAD_INDEX;
    if (args->rows.shape[1] > 0)
        parallel_for(parallel_workers(2 * (double)(count * args->rows.shape[1])),
                     ceil_div(count, SITES), move_blocks, &job);
    return STATUS_OK;
}
