// Chooses correlation's way on a GPU. Kernel size 1 and stride 1 go to the tiles of tiles_gpu.h.
// Other windows take the same tiles for a whole cost volume, which is then summed over each window.
// Float64, and windows that skip most of the image, take plain kernels that follow the definition.
#include "kernels/matching/correlation_gpu.h"

enum { THREADS = 128, GATHERED_CELLS = 3 };

typedef struct {
    correlation_args args;
    isize count;
} item_job;

// A thread takes one window, for up to GATHERED_CELLS of a patch row.
GPU_KERNEL(plain_forward, item_job, THREADS, 4) {
    const correlation_args *args = &job->args;
    const correlation_axis *down = &args->axes[0], *across = &args->axes[1];
    const isize *shape = args->input1.shape, *outputs = args->output.shape;
    FOR_OWN_ITEMS (index, job->count, THREADS) {
        isize n = index;
        const isize j = take_digit(&n, outputs[4]), i = take_digit(&n, outputs[3]);
        const isize q = take_digit(&n, ceil_div(outputs[2], GATHERED_CELLS)) * GATHERED_CELLS;
        const isize p = take_digit(&n, outputs[1]), dy = displacement(args, 0, p);
        double sums[GATHERED_CELLS] = {0}; // a window can be the whole image
        for (isize u = 0; u < down->kernel; u++) {
            for (isize v = 0; v < across->kernel; v++) {
                const isize y = i * down->stride - down->padding + u * down->dilation;
                const isize x = j * across->stride - across->padding + v * across->dilation;
                if (!within(y, shape[2]) || !within(y + dy, shape[2]) || !within(x, shape[3]))
                    continue;
                const real *a = tensor_at(&args->input1, n, 0, y, x), *b[GATHERED_CELLS];
                UNROLL_ALL
                for (int k = 0; k < GATHERED_CELLS; k++) {
                    const isize x2 = x + displacement(args, 1, q + k);
                    b[k] = tensor_at(&args->input2, n, 0, y + dy, within(x2, shape[3]) ? x2 : x);
                }
                real dots[GATHERED_CELLS] = {0};
                // Counting down keeps the registers from spilling.
                UNROLL_BY(4)
                for (isize c = shape[1]; c > 0; c--, a += args->input1.stride[1]) {
                    UNROLL_ALL
                    for (int k = 0; k < GATHERED_CELLS; b[k++] += args->input2.stride[1])
                        dots[k] = fused(*a, *b[k], dots[k]);
                }
                UNROLL_ALL
                for (int k = 0; k < GATHERED_CELLS; k++)
                    sums[k] += within(x + displacement(args, 1, q + k), shape[3]) ? dots[k] : 0;
            }
        }
        UNROLL_ALL
        for (int k = 0; k < GATHERED_CELLS; k++)
            if (q + k < outputs[2])
                tensor_at(&args->output, n, p, q + k, i)[j] = (real)sums[k] * (real)args->scale;
    }
}

GPU_KERNEL(plain_backward, item_job, THREADS, 5) {
    const isize *shape = job->args.input1.shape;
    FOR_OWN_ITEMS (index, job->count, THREADS) {
        isize n = index;
        const isize x = take_digit(&n, shape[3]), y = take_digit(&n, shape[2]);
        const isize channel =
            take_digit(&n, ceil_div(shape[1], GATHERED_CHANNELS)) * GATHERED_CHANNELS;
        gather_gradient(&job->args, block_y() == 1 || !job->args.grad1.data, n, channel, y, x);
    }
}

#ifdef ON_HOST
#if REAL_BITS == 32
#include "kernels/matching/windows_gpu.h"
#else
#define correlate_in_tiles(args, backward, device) false
#endif

status KERNEL(correlation_forward)(const correlation_args *args, gpu *device) {
    const isize *input = args->input1.shape, *shape = args->output.shape;
    const item_job job = {*args, shape[0] * shape[1] * ceil_div(shape[2], GATHERED_CELLS) *
                                     shape[3] * shape[4]};
    if (input[1] * input[2] * input[3] == 0)
        gpu_zero(device, args->output.data, bytes_of(&args->output));
    else if (!correlate_in_tiles(args, false, device))
        LAUNCH(device, plain_forward, blocks_for(job.count, THREADS), 0, &job);
    return STATUS_OK;
}

status KERNEL(correlation_backward)(const correlation_args *args, gpu *device) {
    const isize *shape = args->input1.shape;
    const item_job job = {*args,
                          shape[0] * ceil_div(shape[1], GATHERED_CHANNELS) * shape[2] * shape[3]};
    gpu_grid blocks = blocks_for(job.count, THREADS);
    blocks.y = (args->grad1.data != NULL) + (args->grad2.data != NULL);
    if (!correlate_in_tiles(args, true, device))
        LAUNCH(device, plain_backward, blocks, 0, &job);
    return STATUS_OK;
}
#endif
