#include "kernels/convolution/tin_shift.h"

#include "primitives/copy.h"
#include "runtime/parallel.h"

static void fill_groups(const void *context, range groups, int worker) {
    const tin_shift_args *args = context;
    const isize *shape = args->input.shape, *stride = args->input.stride;
    for (isize i = groups.begin; i < groups.end; i++) {
        const isize g = i % shape[2], t = i / shape[2] % shape[1], n = i / shape[2] / shape[1];
        const isize shift = READ_ONCE((const int32_t *)args->shifts.data +
                                      n * args->shifts.stride[0] + g * args->shifts.stride[1]);
        const isize source = args->backward ? t + shift : t - shift;
        real *to = tensor_at(&args->output, n, t, g, 0);
        if (in_range(source, (range){0, shape[1]}))
            copy_matrix((matrix){to, shape[4], 1},
                        (matrix){tensor_at(&args->input, n, source, g, 0), stride[3], stride[4]},
                        shape[3], shape[4]);
        else
            zero_row(to, shape[3] * shape[4]);
    }
}

status KERNEL(tin_shift)(const tin_shift_args *args, scratch *memory) {
    const isize *shape = args->input.shape, groups = shape[0] * shape[1] * shape[2];
    parallel_for(parallel_workers(0.3 * (double)(groups * shape[3] * shape[4])), groups,
                 fill_groups, args);
    return STATUS_OK;
}
