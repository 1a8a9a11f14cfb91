// A batch has only a few clouds, so one thread takes them all.
#include "primitives/clouds_gpu.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

typedef struct {
    cloud_sizes clouds;
    isize rows;
    int32_t *starts, *result;
} clouds_job;

GPU_KERNEL(check_clouds, clouds_job, WARP, 1) {
    if (thread_index() > 0)
        return;
    bool is_right = true;
    isize end = job->starts[0] = 0;
    for (isize cloud = 0; cloud < job->clouds.count; cloud++) {
        end = end_of_cloud(&job->clouds, cloud, end, job->rows, &is_right);
        job->starts[cloud + 1] = (int32_t)end;
    }
    if (job->result && !(is_right && end == job->rows))
        *job->result = STATUS_BAD_COUNT;
}

#ifdef ON_HOST
cloud_table tabulate_clouds(gpu *device, const cloud_sizes *clouds, isize rows, int32_t *result) {
    const int count = gpu_small_count(device, clouds->count),
              all_rows = gpu_small_count(device, rows);
    if (!clouds->sizes.data)
        return (cloud_table){count, all_rows / most(count, 1)};
    const clouds_job job = {*clouds, rows, GPU_ARRAY(device, int32_t, count + 1), result};
    LAUNCH(device, check_clouds, (gpu_grid){1}, 0, &job);
    return (cloud_table){count, 0, job.starts};
}
#endif
