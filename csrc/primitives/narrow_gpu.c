#include "primitives/narrow.h"

#include "runtime/gpu/kernel.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

enum { THREADS = 256 };

typedef struct {
    narrow_args args;
    int32_t *result;
} narrow_job;

// In a graph the next kernel runs all the same, and must not take a bad value for a good one.
GPU_KERNEL(check_and_narrow, narrow_job, THREADS, 4) {
    const tensor *wide = &job->args.wide;
    FOR_OWN_ITEMS (item, wide->shape[0], THREADS) {
        const int64_t value = ((const int64_t *)wide->data)[item * wide->stride[0]];
        const bool is_allowed = in_range(value, job->args.allowed);
        ((int32_t *)job->args.narrow.data)[item] = is_allowed ? (int32_t)value : INT32_MIN;
        if (!is_allowed)
            *job->result = STATUS_BAD_INDEX;
    }
}

#ifdef ON_HOST
status KERNEL(narrow_integers)(const narrow_args *args, gpu *device) {
    const narrow_job job = {*args, gpu_status_word(device)};
    LAUNCH(device, check_and_narrow, blocks_for(args->wide.shape[0], THREADS), 0, &job);
    return gpu_await_status(device, job.result);
}
#endif
