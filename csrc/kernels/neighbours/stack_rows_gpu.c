// A thread takes one index.
#include "kernels/neighbours/stack_rows.h"

#include "primitives/clouds_gpu.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

enum { THREADS = 256 };

typedef struct {
    stack_rows_args args;
    int32_t *result;
    cloud_table features, groups;
} rows_job;

GPU_KERNEL(find_stack_rows, rows_job, THREADS, 4) {
    const tensor *indices = &job->args.indices;
    FOR_OWN_ITEMS (item, indices->shape[0] * indices->shape[1], THREADS) {
        isize group = item;
        const isize slot = take_digit(&group, indices->shape[1]);
        const int64_t index =
            ((const int64_t *)
                 indices->data)[group * indices->stride[0] + slot * indices->stride[1]];
        int64_t row = BAD_ROW;
        if (job->groups.count > 0) {
            const int cloud = cloud_of_row(job->groups, (int)group);
            row = row_in_stack(index, (range){start_of_cloud(job->features, cloud),
                                              start_of_cloud(job->features, cloud + 1)});
        }
        ((int64_t *)job->args.rows.data)[item] = row;
        if (row == BAD_ROW && job->result)
            *job->result = STATUS_BAD_INDEX;
    }
}

#ifdef ON_HOST
status KERNEL(stack_rows)(const stack_rows_args *args, gpu *device) {
    const isize *shape = args->indices.shape;
    rows_job job = {*args, args->checks ? gpu_status_word(device) : NULL};
    job.features = tabulate_clouds(device, &args->of_features, args->features, job.result);
    job.groups = tabulate_clouds(device, &args->of_indices, shape[0], job.result);
    LAUNCH(device, find_stack_rows, blocks_for(shape[0] * shape[1], THREADS), 0, &job);
    return gpu_await_status(device, job.result);
}
#endif
