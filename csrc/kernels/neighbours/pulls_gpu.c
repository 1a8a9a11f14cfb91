// A thread takes one coordinate of one query.
#include "kernels/neighbours/pull_along.h"
#include "runtime/gpu/kernel.h"

enum { THREADS = 256 };

static inline isize count_coordinates(const pulls_args *args) {
    return args->queries.shape[0] * args->queries.shape[1] * args->queries.shape[2];
}

GPU_KERNEL(pull_coordinates, pulls_args, THREADS, 3) {
    FOR_OWN_ITEMS (item, count_coordinates(job), THREADS) {
        isize cloud = item;
        const isize axis = take_digit(&cloud, job->queries.shape[2]);
        const isize query = take_digit(&cloud, job->queries.shape[1]);
        pull_along(job, cloud, query, axis);
    }
}

#ifdef ON_HOST
status KERNEL(find_pulls)(const pulls_args *args, gpu *device) {
    LAUNCH(device, pull_coordinates, blocks_for(count_coordinates(args), THREADS), 0, args);
    return STATUS_OK;
}
#endif
