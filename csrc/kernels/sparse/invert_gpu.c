// A thread checks a few entries of one tap, and for an inverse table puts their sites there.
#include "kernels/sparse/checks_gpu.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

enum { THREADS = 256, ENTRIES_EACH = 4, SITES = THREADS * ENTRIES_EACH };

typedef struct {
    tensor table;
    isize inputs;
    int32_t *inverse, *result; // either may be NULL
} entries_job;

GPU_KERNEL(visit_entries, entries_job, THREADS, 4) {
    isize tap = block_x();
    const isize sites = job->table.shape[1],
                first = take_digit(&tap, ceil_div(sites, SITES)) * SITES + thread_index();
    int32_t entries[ENTRIES_EACH];
    UNROLL_ALL
    for (int i = 0; i < ENTRIES_EACH; i++)
        entries[i] =
            first + i * THREADS < sites ? entry_at(&job->table, tap, first + i * THREADS) : -1;
    bool is_bad = false;
    UNROLL_ALL
    for (int i = 0; i < ENTRIES_EACH; i++) {
        if (is_bad_entry(entries[i], job->inputs))
            is_bad = true;
        else if (job->inverse && entries[i] >= 0)
            is_bad |= __atomic_exchange_n(job->inverse + tap * job->inputs + entries[i],
                                          (int32_t)first + i * THREADS, __ATOMIC_RELAXED) != -1;
    }
    if (is_bad && job->result)
        *job->result = STATUS_BAD_INDEX;
}

#ifdef ON_HOST
static void visit_table(gpu *device, const entries_job *job) {
    const isize *shape = job->table.shape;
    LAUNCH(device, visit_entries, (gpu_grid){shape[0] * ceil_div(shape[1], SITES)}, 0, job);
}

const int32_t *check_table(gpu *device, const tensor *table, isize inputs) {
    const entries_job job = {*table, inputs, NULL, gpu_status_word(device)};
    visit_table(device, &job);
    return job.result;
}

status KERNEL(invert_table)(const invert_table_args *args, gpu *device) {
    const isize *shape = args->inverse.shape;
    const entries_job job = {args->table, shape[1], args->inverse.data,
                             args->checks ? gpu_status_word(device) : NULL};
    gpu_fill(device, job.inverse, 0xff, shape[0] * shape[1] * (isize)sizeof(int32_t));
    visit_table(device, &job);
    return gpu_await_status(device, job.result);
}
#endif
