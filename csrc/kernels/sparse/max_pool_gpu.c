// Both passes gather: a thread owns one channel of one row of the result, and takes the taps in
// order.
#include "kernels/sparse/max_pool.h"

#include "kernels/sparse/checks_gpu.h"

enum { THREADS = 256 };

typedef struct {
    sparse_pool_args args;
    const int32_t *result;
} pool_job;

static inline isize count_elements(const sparse_pool_args *args) {
    return args->result.shape[0] * args->result.shape[1];
}

GPU_KERNEL(pool_neighbours, pool_job, THREADS, 4) {
    const sparse_pool_args *args = &job->args;
    FOR_OWN_ITEMS (item, count_elements(args), THREADS) {
        isize site = item;
        const isize channel = take_digit(&site, args->result.shape[1]);
        real best = (real)args->initial;
        isize winner = -1;
        for (isize tap = 0; tap < args->table.shape[0]; tap++) {
            const int32_t input = entry_at(&args->table, tap, site);
            if (!in_range(input, (range){0, args->features.shape[0]}))
                continue;
            const real value = *tensor_at(&args->features, input, channel, 0, 0);
            if ((winner < 0 && !args->has_initial) || beats(value, best))
                best = value, winner = tap;
        }
        ((real *)args->result.data)[item] = unless_refused(job->result, best);
        if (args->winning_taps.data)
            ((real *)args->winning_taps.data)[item] = (real)winner;
    }
}

GPU_KERNEL(gather_won_gradients, pool_job, THREADS, 4) {
    const sparse_pool_args *args = &job->args;
    FOR_OWN_ITEMS (item, count_elements(args), THREADS) {
        isize site = item;
        const isize channel = take_digit(&site, args->result.shape[1]);
        real sum = 0;
        for (isize tap = 0; tap < args->table.shape[0]; tap++) {
            const int32_t output = entry_at(&args->table, tap, site);
            if (!in_range(output, (range){0, args->grads.shape[0]}))
                continue;
            const bool wins =
                args->winning_taps.data
                    ? *tensor_at(&args->winning_taps, output, channel, 0, 0) == (real)tap
                    : *tensor_at(&args->maxima, output, channel, 0, 0) ==
                          *tensor_at(&args->features, site, channel, 0, 0);
            sum += wins ? *tensor_at(&args->grads, output, channel, 0, 0) : 0;
        }
        ((real *)args->result.data)[item] = sum;
    }
}

#ifdef ON_HOST
status KERNEL(sparse_max_pool)(const sparse_pool_args *args, gpu *device) {
    const pool_job job = {
        *args, args->checks ? check_table(device, &args->table, args->features.shape[0]) : NULL};
    const status checked = gpu_await_status(device, job.result);
    if (checked == STATUS_OK)
        gpu_launch(device,
                   args->grads.data ? &gather_won_gradients_kernel : &pool_neighbours_kernel,
                   blocks_for(count_elements(args), THREADS), 0, &job);
    return checked;
}
#endif
