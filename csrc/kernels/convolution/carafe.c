// Each output pixel blends a window of the features, with its masks as the cells. All three passes
// are therefore those of primitives/bilinear/windows.h.
#include "kernels/convolution/carafe.h"

#include "primitives/bilinear/windows.h"
#include "primitives/copy.h"
#include "runtime/parallel.h"

enum { RUN = 16 };

typedef struct {
    const carafe_args *args;
    sampling grid;
    isize cells;
    int workers;
    pixels features, upstream;
    vec *vectors;    // for each worker: a run, or in backward a row of the features
    real *run_cells; // for each worker: [cell][RUN]
    // For the features' gradient:
    window_index index;
    real *all_cells; // [point][cell]
} carafe_job;

static windows windows_of(const carafe_job *job, run r, corner *corners, int worker) {
    const isize side = job->args->side, scale = job->args->scale;
    for (isize i = 0; i < r.count; i++)
        corners[i] = (corner){(int32_t)((r.column + i) / scale - side / 2),
                              (int32_t)(r.row / scale - side / 2)};
    return (windows){corners, NULL, job->run_cells + job->cells * RUN * worker, r.count, side, RUN};
}

static void blend_runs(const void *context, range runs, int worker) {
    const carafe_job *job = context;
    const carafe_args *args = job->args;
    corner corners[RUN];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->grid, RUN, index);
        windows w = windows_of(job, r, corners, worker);
        w.vectors = job->vectors + job->features.depth * RUN * worker;
        copy_matrix((matrix){w.cells, RUN, 1}, transposed(by_point(&args->masks, r)), job->cells,
                    r.count);
        KERNEL(blend_windows)(&job->features, r.n, &w);
        KERNEL(unpack_vectors)(by_point(&args->output, r), w.vectors, r.count,
                               args->output.shape[1]);
    }
}

static void visit_runs(const void *context, range runs, int worker) {
    const carafe_job *job = context;
    const carafe_args *args = job->args;
    corner own_corners[RUN];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->grid, RUN, index);
        windows w =
            windows_of(job, r, job->all_cells ? job->index.corners + r.first : own_corners, worker);
        w.vectors = job->upstream.data + r.first * job->upstream.depth;
        if (job->all_cells)
            copy_matrix((matrix){job->all_cells + r.first * job->cells, job->cells, 1},
                        by_point(&args->masks, r), r.count, job->cells);
        if (args->grad_masks.data) {
            KERNEL(dot_windows)(&job->features, r.n, &w);
            copy_matrix(transposed(by_point(&args->grad_masks, r)), (matrix){w.cells, RUN, 1},
                        job->cells, r.count);
        }
    }
}

static carafe_job reserve_job(const carafe_args *args, scratch *memory) {
    const isize *shape = args->features.shape;
    carafe_job job = {args, {args->masks, shape[2], shape[3]}, args->masks.shape[1]};
    job.features = KERNEL(reserve_pixels)(&args->features, memory);
    job.workers = parallel_workers(0.4 * (double)(count_points(&job.grid) * job.cells) *
                                   (double)(job.features.depth + 4));
    job.vectors =
        SCRATCH_ARRAY(memory, vec, job.features.depth * imax(RUN, shape[3]) * job.workers);
    job.run_cells = SCRATCH_ARRAY(memory, real, job.cells * RUN * job.workers);
    return job;
}

status KERNEL(carafe_forward)(const carafe_args *args, scratch *memory) {
    const carafe_job job = reserve_job(args, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(pack_pixels)(&job.features, &args->features);
    parallel_for(job.workers, count_runs(&job.grid, RUN), blend_runs, &job);
    return STATUS_OK;
}

status KERNEL(carafe_backward)(const carafe_args *args, scratch *memory) {
    carafe_job job = reserve_job(args, memory);
    job.upstream = KERNEL(reserve_pixels)(&args->output, memory);
    if (args->grad_features.data) {
        job.index = KERNEL(reserve_window_index)(&job.grid, args->side, memory);
        job.all_cells = SCRATCH_ARRAY(memory, real, count_points(&job.grid) * job.cells);
    }
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(pack_pixels)(&job.upstream, &args->output);
    if (args->grad_masks.data)
        KERNEL(pack_pixels)(&job.features, &args->features);
    parallel_for(job.workers, count_runs(&job.grid, RUN), visit_runs, &job);
    if (args->grad_features.data) {
        KERNEL(build_window_index)(&job.index);
        KERNEL(spread_windows)(&args->grad_features, &job.index, &job.upstream, job.all_cells,
                               job.vectors, job.workers);
    }
    return STATUS_OK;
}
