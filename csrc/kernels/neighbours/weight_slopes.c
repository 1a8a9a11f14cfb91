// The gradient of grouping's weights. A task takes a run of terms through all channels, so that
// each channel's features stay in the cache.
#include "kernels/neighbours/grouping.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

enum { RUN = 512, AT_ONCE = 4 }; // terms, and channels

typedef struct {
    isize count, points[RUN], slots[RUN]; // as offsets within a channel
    double sums[RUN];
} term_run;

INLINE void add_channels(const grouping_args *args, term_run *run, isize cloud, isize first,
                         const int count) {
    const real *features = tensor_at(&args->features, cloud, first, 0, 0);
    const real *upstream = tensor_at(&args->grouped, cloud, first, 0, 0);
    const isize feature_step = args->features.stride[1], upstream_step = args->grouped.stride[1];
    for (isize i = 0, terms = run->count; i < terms; i++) {
        real sum = 0;
        UNROLL
        for (int c = 0; c < count; c++)
            sum += features[run->points[i] + c * feature_step] *
                   upstream[run->slots[i] + c * upstream_step];
        run->sums[i] += sum;
    }
}

static isize count_terms(const grouping_args *args) {
    return args->indices.shape[1] * args->indices.shape[2] * args->indices.shape[3];
}

static void sum_runs(const void *context, range tasks, int worker) {
    const grouping_args *args = context;
    const isize *shape = args->indices.shape, *stride = args->indices.stride;
    const isize all = count_terms(args), runs = ceil_div(all, RUN);
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize cloud = task / runs, first = task % runs * RUN, count = imin(RUN, all - first);
        term_run run = {.count = count};
        for (isize i = 0; i < count; i++) {
            const isize k = (first + i) % shape[3], slot = (first + i) / shape[3];
            const isize m = slot / shape[2], s = slot % shape[2];
            const int64_t point =
                READ_ONCE((const int64_t *)args->indices.data + cloud * stride[0] + m * stride[1] +
                          s * stride[2] + k * stride[3]);
            run.points[i] =
                iclamp(point, 0, args->features.shape[2] - 1) * args->features.stride[2];
            run.slots[i] = m * args->grouped.stride[2] + s * args->grouped.stride[3];
        }
        const isize channels = args->features.shape[2] > 0 ? args->features.shape[1] : 0;
        isize c = 0;
        for (; c + AT_ONCE <= channels; c += AT_ONCE)
            add_channels(args, &run, cloud, c, AT_ONCE);
        for (; c < channels; c++)
            add_channels(args, &run, cloud, c, 1);
        for (isize i = 0; i < count; i++)
            ((real *)args->weights.data)[cloud * all + first + i] = (real)run.sums[i];
    }
}

status KERNEL(weight_slopes)(const grouping_args *args, scratch *memory) {
    const isize clouds = args->indices.shape[0];
    const double products =
        (double)(clouds * count_terms(args)) * (double)(args->features.shape[1] + 8);
    parallel_for(parallel_workers(products), clouds * ceil_div(count_terms(args), RUN), sum_runs,
                 args);
    return STATUS_OK;
}
