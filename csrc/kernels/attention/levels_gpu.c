// There are only a few, so one thread takes them all.
#include "kernels/attention/levels_gpu.h"

#include "runtime/gpu/kernel.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

typedef struct {
    deformable_attention_args args;
    level_table *table;
} levels_job;

GPU_KERNEL(check_levels, levels_job, WARP, 1) {
    if (thread_index() > 0)
        return;
    bool all_fit = true, are_in_a_row = true;
    isize end = 0;
    for (isize l = 0; l < job->args.sizes.shape[0]; l++) {
        level own = {.first = -1};
        all_fit &= read_level(&job->args, l, end, &own);
        are_in_a_row &= own.first == end;
        end = (isize)own.first + own.area;
        job->table->levels[l] = own;
    }
    job->table->status = all_fit ? STATUS_OK : STATUS_BAD_INDEX;
    job->table->are_in_a_row = are_in_a_row && end == job->args.value.shape[1];
}

#ifdef ON_HOST
const level_table *tabulate_levels(gpu *device, const deformable_attention_args *args) {
    const isize bytes = (isize)sizeof(level_table) + args->sizes.shape[0] * (isize)sizeof(level);
    const levels_job job = {*args, device->take(device, bytes)};
    LAUNCH(device, check_levels, (gpu_grid){1}, 0, &job);
    return job.table;
}
#endif
