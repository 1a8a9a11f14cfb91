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
    isize pixel_vectors;
    packed_image features;
    vec *vectors;    // a run for each worker, or backward the output's whole gradient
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
    return (windows){.corners = corners,
                     .cells = job->run_cells + job->cells * RUN * worker,
                     .count = r.count,
                     .side = side,
                     .cell_stride = RUN};
}

static void blend_runs(const void *context, range runs, int worker) {
    const carafe_job *job = context;
    const carafe_args *args = job->args;
    corner corners[RUN];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->grid, RUN, index);
        windows w = windows_of(job, r, corners, worker);
        w.vectors = job->vectors + job->pixel_vectors * RUN * worker;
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
        w.vectors = job->vectors + r.first * job->pixel_vectors;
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

static carafe_job plan_job(const carafe_args *args, scratch *memory) {
    const isize *shape = args->features.shape;
    carafe_job job = {.args = args,
                      .grid = {args->masks, shape[2], shape[3]},
                      .cells = args->masks.shape[1],
                      .pixel_vectors = ceil_div(shape[1], LANES)};
    const isize points = count_points(&job.grid);
    job.workers =
        parallel_workers(0.4 * (double)(points * job.cells) * (double)(job.pixel_vectors + 4));
    job.run_cells = SCRATCH_ARRAY(memory, real, job.cells * RUN * job.workers);
    return job;
}

status KERNEL(carafe_forward)(const carafe_args *args, scratch *memory) {
    carafe_job job = plan_job(args, memory);
    job.vectors = SCRATCH_ARRAY(memory, vec, job.pixel_vectors * RUN * job.workers);
    job.features = KERNEL(pack_for_windows)(&args->features, NULL, 0, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(job.workers, count_runs(&job.grid, RUN), blend_runs, &job);
    return STATUS_OK;
}

status KERNEL(carafe_backward)(const carafe_args *args, scratch *memory) {
    carafe_job job = plan_job(args, memory);
    if (args->grad_features.data) {
        job.index = KERNEL(reserve_window_index)(&job.grid, args->side, memory);
        job.all_cells = SCRATCH_ARRAY(memory, real, count_points(&job.grid) * job.cells);
    }
    if (args->grad_masks.data)
        job.features = KERNEL(pack_for_windows)(&args->features, NULL, 0, memory);
    const packed_image upstream = KERNEL(pack_for_windows)(&args->output, NULL, 0, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    job.vectors = (vec *)upstream.data;
    parallel_for(job.workers, count_runs(&job.grid, RUN), visit_runs, &job);
    return args->grad_features.data
               ? KERNEL(spread_windows)(&args->grad_features, &job.index, job.vectors,
                                        job.all_cells, job.workers, memory)
               : STATUS_OK;
}
