// There are only a few, so one thread takes them all.
#include "kernels/attention/levels_gpu.h"

#include "runtime/gpu/kernel.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

typedef struct {
    deformable_attention_args args;
    level_table *table;
    int32_t repeats[MOST_UNEVEN_LEVELS]; // if the levels have counts
} levels_job;

GPU_KERNEL(check_levels, levels_job, WARP, 1) {
    if (thread_index() > 0)
        return;
    bool all_fit = true, are_in_a_row = true;
    level *listed = job->table->levels;
    isize end = 0;
    for (isize l = 0; l < job->args.sizes.shape[0]; l++) {
        level own = {.first = -1};
        const int repeats = job->args.counts ? job->repeats[l] : 1;
        all_fit &= read_level(&job->args, l, end, &own);
        are_in_a_row &= own.first == end && repeats > 0;
        end = (isize)own.first + own.area;
        for (int i = 0; i < repeats; i++)
            *listed++ = own;
    }
    job->table->status = all_fit ? STATUS_OK : STATUS_BAD_INDEX;
    job->table->are_in_a_row = are_in_a_row && end == job->args.value.shape[1];
}

#ifdef ON_HOST
isize points_per_listed_level(const deformable_attention_args *args) {
    isize divisor = 0; // the greatest common one
    for (isize l = 0; l < args->sizes.shape[0]; l++)
        for (isize rest = points_on(args, l); rest;) {
            const isize next = divisor % rest;
            divisor = rest, rest = next;
        }
    return imax(divisor, 1);
}

const level_table *tabulate_levels(gpu *device, const deformable_attention_args *args) {
    const isize each = points_per_listed_level(args);
    const isize listed = args->counts ? args->weights.shape[3] / each : args->sizes.shape[0];
    const isize bytes = (isize)sizeof(level_table) + listed * (isize)sizeof(level);
    levels_job job = {*args, device->take(device, bytes)};
    for (isize l = 0; args->counts && l < args->sizes.shape[0]; l++)
        job.repeats[l] = (int32_t)(args->counts[l] / each);
    LAUNCH(device, check_levels, (gpu_grid){1}, 0, &job);
    return job.table;
}
#endif
