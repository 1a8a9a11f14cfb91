// All the samples of one pixel's window share their fractional position. Interpolation and the dot
// product commute, so the (2r + 1)^2 results are blends of (2r + 2)^2 dot products with whole
// pixels: a quarter of the multiply-adds of sampling first. For radius 1:
//
//     d d d d     dot products (d) at whole pixels, and results (o) between them
//      o o o
//     d d d d     output[p][q] blends d[p][q], d[p][q + 1], d[p + 1][q] and d[p + 1][q + 1]
//       ...
//
// Backward spreads each result's gradient over its four dot products, which then weight both
// inputs' gradients. Only the coordinates' gradient needs the dot products again.
#include "kernels/matching/correlation_lookup.h"

#include "primitives/bilinear/windows.h"
#include "primitives/copy.h"
#include "runtime/parallel.h"

// A run's vectors and one row of its windows should fit the first-level cache.
enum { RUN = 32, RUN_VECTORS = RUN / LANES };

_Static_assert(RUN % LANES == 0, "a run is whole vectors");

typedef struct {
    const correlation_lookup_args *args;
    sampling points;
    isize patch, side, pixel_vectors;
    int workers;
    packed_image second;
    footprint *reads;     // of each pixel, if they cover so little that only those are packed
    vec *vectors, *cells; // a run's worth for each worker
    // For grad2:
    window_index index;
    real *weights;
} lookup_job;

// A run of pixels, with a worker's memory for it.
typedef struct {
    taps located[RUN_VECTORS];
    run r;
    windows w;
    corner corners[RUN];
} visit;

static void begin_visit(const lookup_job *job, isize index, int worker, visit *v) {
    v->r = run_at(&job->points, RUN, index);
    for (isize i = 0; i < v->r.count; i += LANES) {
        v->located[i / LANES] = find_taps(&job->points, v->r, i);
        place_windows(&v->located[i / LANES], job->patch / 2, v->r.count - i, v->corners + i);
    }
    for (isize i = 0; i < v->r.count && job->reads; i++) { // the coordinates may have changed since
        const footprint *f = &job->reads[v->r.first + i];
        v->corners[i] = (corner){(int32_t)f->columns.begin, (int32_t)f->rows.begin};
    }
    real *cells = (real *)(job->cells + job->side * job->side * RUN_VECTORS * worker);
    v->w = (windows){.corners = v->corners,
                     .vectors = job->vectors + job->pixel_vectors * RUN * worker,
                     .cells = cells,
                     .count = v->r.count,
                     .side = job->side,
                     .cell_stride = RUN};
}

static void find_dots(const lookup_job *job, const visit *v) {
    const tensor *first = &job->args->input1;
    KERNEL(pack_vectors)(v->w.vectors, by_point(first, v->r), v->r.count, first->shape[1]);
    KERNEL(dot_windows)(&job->second, v->r.n, &v->w);
}

// One of the four cells around result (p, q), for the LANES pixels from `offset`.
INLINE vec *cell_at(const visit *v, isize p, isize q, int tap, isize offset) {
    return (vec *)(v->w.cells + ((p + tap / 2) * v->w.side + q + tap % 2) * RUN + offset);
}

INLINE real *result_at(const lookup_job *job, const visit *v, isize p, isize q, isize offset) {
    const tensor *output = &job->args->output;
    return tensor_at(output, v->r.n, p, q, v->r.row) + (v->r.column + offset) * output->stride[4];
}

INLINE vec upstream_at(const lookup_job *job, const visit *v, isize p, isize q, isize offset) {
    return vec_load_first(result_at(job, v, p, q, offset), job->args->output.stride[4],
                          v->r.count - offset);
}

INLINE void read_cells(const visit *v, isize p, isize q, isize offset, vec dots[4]) {
    UNROLL
    for (int tap = 0; tap < 4; tap++)
        dots[tap] = *cell_at(v, p, q, tap, offset);
}

static void look_up(const void *context, range runs, int worker) {
    const lookup_job *job = context;
    for (isize index = runs.begin; index < runs.end; index++) {
        visit v;
        begin_visit(job, index, worker, &v);
        find_dots(job, &v);
        for (isize p = 0; p < job->patch; p++) {
            for (isize q = 0; q < job->patch; q++) {
                for (isize i = 0; i < v.r.count; i += LANES) {
                    vec dots[4];
                    read_cells(&v, p, q, i, dots);
                    vec_store_first(result_at(job, &v, p, q, i), 1, v.r.count - i,
                                    interpolate(&v.located[i / LANES], dots));
                }
            }
        }
    }
}

static void find_slopes(const lookup_job *job, const visit *v) {
    find_dots(job, v);
    for (isize i = 0; i < v->r.count; i += LANES) {
        const taps *t = &v->located[i / LANES];
        vec by_x = {0}, by_y = {0};
        for (isize p = 0; p < job->patch; p++) {
            for (isize q = 0; q < job->patch; q++) {
                const vec grad = upstream_at(job, v, p, q, i);
                vec dots[4];
                read_cells(v, p, q, i, dots);
                by_x = vec_fma(grad, slope_along_x(t, dots), by_x);
                by_y = vec_fma(grad, slope_along_y(t, dots), by_y);
            }
        }
        store_slopes(&job->args->grad_coords, v->r, i, t, by_x, by_y);
    }
}

// Sets the cells to the gradient of the dot products.
static void find_weights(const lookup_job *job, const visit *v) {
    zero_row(v->w.cells, job->side * job->side * RUN);
    for (isize i = 0; i < v->r.count; i += LANES) {
        const taps t = v->located[i / LANES];
        for (isize p = 0; p < job->patch; p++) {
            for (isize q = 0; q < job->patch; q++) {
                const vec grad = upstream_at(job, v, p, q, i);
                UNROLL
                for (int tap = 0; tap < 4; tap++)
                    *cell_at(v, p, q, tap, i) += grad * tap_weight(&t, tap);
            }
        }
    }
}

static void visit_pixels(const void *context, range runs, int worker) {
    const lookup_job *job = context;
    const correlation_lookup_args *args = job->args;
    const isize cells = job->side * job->side;
    for (isize index = runs.begin; index < runs.end; index++) {
        visit v;
        begin_visit(job, index, worker, &v);
        if (args->grad_coords.data)
            find_slopes(job, &v);
        if (args->grad1.data || args->grad2.data)
            find_weights(job, &v);
        if (args->grad1.data) {
            KERNEL(blend_windows)(&job->second, v.r.n, &v.w);
            KERNEL(unpack_vectors)(by_point(&args->grad1, v.r), v.w.vectors, v.r.count,
                                   args->grad1.shape[1]);
        }
        if (args->grad2.data) {
            memcpy(job->index.corners + v.r.first, v.corners, (size_t)v.r.count * sizeof(corner));
            copy_matrix((matrix){job->weights + v.r.first * cells, cells, 1},
                        (matrix){v.w.cells, 1, RUN}, v.r.count, cells);
        }
    }
}

static footprint *find_reads(const lookup_job *job, scratch *memory) {
    footprint *reads = SCRATCH_ARRAY(memory, footprint, count_points(&job->points));
    for (isize index = 0; index < count_runs(&job->points, RUN) && !memory->exhausted; index++) {
        visit v;
        begin_visit(job, index, 0, &v);
        for (isize i = 0; i < v.r.count; i++) {
            const corner c = v.corners[i];
            reads[v.r.first + i] =
                (footprint){v.r.n, {c.y, c.y + job->side}, {c.x, c.x + job->side}};
        }
    }
    return reads;
}

static lookup_job plan_job(const correlation_lookup_args *args, bool reads_second,
                           scratch *memory) {
    const isize *shape = args->input2.shape, patch = args->output.shape[1], side = patch + 1;
    lookup_job job = {.args = args,
                      .points = {args->coords, shape[2], shape[3]},
                      .patch = patch,
                      .side = side,
                      .pixel_vectors = ceil_div(shape[1], LANES)};
    const isize points = count_points(&job.points);
    const double cells = (double)points * (double)(side * side);
    job.workers = parallel_workers(0.3 * cells * (double)(job.pixel_vectors + 4));
    job.vectors = SCRATCH_ARRAY(memory, vec, job.pixel_vectors * RUN * job.workers);
    job.cells = SCRATCH_ARRAY(memory, vec, side * side * RUN_VECTORS * job.workers);
    if (!reads_second)
        return job;
    if (cells < (double)(shape[0] * shape[2] * shape[3]))
        job.reads = find_reads(&job, memory);
    if (!memory->exhausted)
        job.second = KERNEL(pack_for_windows)(&args->input2, job.reads, points, memory);
    return job;
}

status KERNEL(correlation_lookup_forward)(const correlation_lookup_args *args, scratch *memory) {
    const lookup_job job = plan_job(args, true, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(job.workers, count_runs(&job.points, RUN), look_up, &job);
    return STATUS_OK;
}

status KERNEL(correlation_lookup_backward)(const correlation_lookup_args *args, scratch *memory) {
    lookup_job job = plan_job(args, args->grad1.data || args->grad_coords.data, memory);
    if (args->grad2.data) {
        job.index = KERNEL(reserve_window_index)(&job.points, job.side, memory);
        job.weights = scratch_take(memory, count_points(&job.points),
                                   job.side * job.side * (isize)sizeof(real));
    }
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(job.workers, count_runs(&job.points, RUN), visit_pixels, &job);
    if (!args->grad2.data)
        return STATUS_OK;
    const packed_image first = KERNEL(pack_for_windows)(&args->input1, NULL, 0, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    return KERNEL(spread_windows)(&args->grad2, &job.index, (const vec *)first.data, job.weights,
                                  job.workers, memory);
}
