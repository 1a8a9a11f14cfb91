// Bilinear sampling and warping. The taps of a run of points are found once, and serve every
// channel. With enough channels and points, vectors run across the channels of a packed copy.
// Otherwise they run across the points, and read each plane in place.
//
// The input's gradient is gathered, a row or a band of the image at a time, from the points that
// meet it. It therefore splits over many threads even for one image with one channel.
#include "kernels/matching/sample_bilinear.h"

#include "primitives/bilinear/planes.h"
#include "primitives/bilinear/thin_spread.h"
#include "primitives/bilinear/windows.h"
#include "runtime/budgets.h"
#include "runtime/parallel.h"

enum {
    RUN_VECTORS = 8,
    RUN = RUN_VECTORS * LANES,
    SIDE = 2,
    TAPS = SIDE * SIDE,
    // Fewer points than one for this many pixels do not repay a copy of the image.
    MOST_PIXELS_PER_POINT = 4,
};

typedef struct {
    const sample_bilinear_args *args;
    sampling points;
    bool packed;
    int workers;
    isize pixel_vectors;
    packed_image image; // if packed
    vec *vectors;       // forward, a run for each worker; backward, the output's whole gradient
    window_index index; // for the input's gradient
    real *weights;      // likewise: [point][tap]
} sample_job;

static void sample_planes(const void *context, range runs, int worker) {
    const sample_job *job = context;
    const sampling points = job->points;
    const isize channels = job->args->input.shape[1];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&points, RUN, index);
        const planes image = planes_of(&job->args->input, r.n);
        const matrix output = by_point(&job->args->output, r);
        taps located[RUN_VECTORS];
        squares found[RUN_VECTORS];
        for (isize i = 0; i < r.count; i += LANES) {
            located[i / LANES] = find_taps(&points, r, i);
            find_squares(&image, &located[i / LANES], &found[i / LANES]);
        }
        for (isize c = 0; c < channels; c++) {
            real *to = matrix_at(output, 0, c);
            for (isize i = 0; i < r.count; i += LANES) {
                vec values[TAPS];
                read_squares(&image, c, &found[i / LANES], values);
                __builtin_prefetch(to + i + POINTS_AHEAD, 1);
                vec_store_first(to + i, 1, r.count - i, interpolate(&located[i / LANES], values));
            }
        }
    }
}

static void sample_packed(const void *context, range runs, int worker) {
    const sample_job *job = context;
    const isize channels = job->args->input.shape[1];
    vec *vectors = job->vectors + RUN * job->pixel_vectors * worker;
    corner corners[RUN];
    real weights[TAPS][RUN];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->points, RUN, index);
        uint32_t invalid[RUN_VECTORS];
        for (isize i = 0; i < r.count; i += LANES) {
            const taps t = find_taps(&job->points, r, i);
            place_windows(&t, 0, r.count - i, corners + i);
            UNROLL
            for (int tap = 0; tap < TAPS; tap++)
                vec_store(weights[tap] + i, tap_weight(&t, tap));
            invalid[i / LANES] = vec_bits(~(tap_weight(&t, 0) >= 0));
        }
        KERNEL(blend_windows)(&job->image, r.n,
                              &(windows){.corners = corners,
                                         .vectors = vectors,
                                         .cells = weights[0],
                                         .count = r.count,
                                         .side = SIDE,
                                         .cell_stride = RUN});
        // A NaN coordinate has met no pixel.
        for (isize i = 0; i < r.count; i += LANES)
            for (uint32_t bits = invalid[i / LANES]; bits; bits &= bits - 1)
                for (isize c = 0, point = i + __builtin_ctz(bits); c < job->pixel_vectors; c++)
                    vectors[point * job->pixel_vectors + c] = vec_splat(weights[0][point]);
        KERNEL(unpack_vectors)(by_point(&job->args->output, r), vectors, r.count, channels);
    }
}

// The sum over channels of the output's gradient times each tap's pixel.
static void dot_planes(const sample_job *job, run r, const taps *located, real dots[TAPS][RUN]) {
    const planes image = planes_of(&job->args->input, r.n);
    const matrix upstream = by_point(&job->args->output, r);
    const isize channels = job->args->input.shape[1];
    squares found[RUN_VECTORS];
    for (isize i = 0; i < r.count; i += LANES)
        find_squares(&image, &located[i / LANES], &found[i / LANES]);
    for (isize i = 0; i < r.count; i += LANES) {
        vec sums[TAPS] = {0};
        for (isize c = 0; c < channels; c++) {
            __builtin_prefetch(matrix_at(upstream, i + POINTS_AHEAD, c));
            const vec grad =
                vec_load_first(matrix_at(upstream, i, c), upstream.row_stride, r.count - i);
            vec values[TAPS];
            read_squares(&image, c, &found[i / LANES], values);
            UNROLL
            for (int tap = 0; tap < TAPS; tap++)
                sums[tap] = vec_fma(grad, values[tap], sums[tap]);
        }
        UNROLL
        for (int tap = 0; tap < TAPS; tap++)
            vec_store(dots[tap] + i, vec_keep(found[i / LANES].inside[tap], sums[tap]));
    }
}

INLINE void store_weights(const taps *t, isize count, real *to) {
    vec weights[TAPS];
    UNROLL
    for (int tap = 0; tap < TAPS; tap++)
        weights[tap] = tap_weight(t, tap);
    for (isize lane = 0; lane < imin(count, LANES); lane++)
        for (int tap = 0; tap < TAPS; tap++)
            *to++ = weights[tap][lane];
}

// Finds the coordinates' gradient, and what the input's will need.
static void visit_points(const void *context, range runs, int worker) {
    const sample_job *job = context;
    const sample_bilinear_args *args = job->args;
    taps located[RUN_VECTORS];
    corner own_corners[RUN];
    real dots[TAPS][RUN];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->points, RUN, index);
        corner *corners = args->grad_input.data ? job->index.corners + r.first : own_corners;
        for (isize i = 0; i < r.count; i += LANES) {
            const taps t = located[i / LANES] = find_taps(&job->points, r, i);
            if (args->grad_input.data || job->packed)
                place_windows(&t, 0, r.count - i, corners + i);
            if (args->grad_input.data)
                store_weights(&t, r.count - i, job->weights + (r.first + i) * TAPS);
        }
        vec *upstream = job->vectors ? job->vectors + r.first * job->pixel_vectors : NULL;
        if (upstream)
            KERNEL(pack_vectors)(upstream, by_point(&args->output, r), r.count,
                                 args->input.shape[1]);
        if (!args->grad_coords.data)
            continue;
        if (!job->packed)
            dot_planes(job, r, located, dots);
        else
            KERNEL(dot_windows)(&job->image, r.n,
                                &(windows){.corners = corners,
                                           .vectors = upstream,
                                           .cells = dots[0],
                                           .count = r.count,
                                           .side = SIDE,
                                           .cell_stride = RUN});
        for (isize i = 0; i < r.count; i += LANES) {
            const taps *t = &located[i / LANES];
            vec sums[TAPS];
            UNROLL
            for (int tap = 0; tap < TAPS; tap++)
                sums[tap] = vec_load(dots[tap] + i);
            store_slopes(&args->grad_coords, r, i, t, slope_along_x(t, sums),
                         slope_along_y(t, sums));
        }
    }
}

static status run_forward(sample_job job, scratch *memory) {
    const tensor *input = &job.args->input;
    if (job.packed) {
        job.vectors = SCRATCH_ARRAY(memory, vec, RUN * job.pixel_vectors * job.workers);
        job.image = KERNEL(pack_for_windows)(input, NULL, 0, memory);
        if (memory->exhausted)
            return STATUS_NO_MEMORY;
    }
    parallel_for(job.workers, count_runs(&job.points, RUN),
                 job.packed ? sample_packed : sample_planes, &job);
    return STATUS_OK;
}

static status run_backward(sample_job job, scratch *memory) {
    sample_bilinear_args rest = *job.args;
    const sample_bilinear_args *args = job.args = &rest;
    if (rest.grad_input.data && rest.input.shape[1] <= THIN_CHANNELS) {
        const status result =
            KERNEL(spread_thin)(&rest.grad_input, &job.points, &rest.output, job.workers, memory);
        if (result != STATUS_OK || !rest.grad_coords.data)
            return result;
        rest.grad_input.data = NULL;
    }
    const bool for_input = args->grad_input.data;
    if (job.packed || for_input)
        job.vectors = SCRATCH_ARRAY(memory, vec, count_points(&job.points) * job.pixel_vectors);
    if (for_input) {
        job.index = KERNEL(reserve_window_index)(&job.points, SIDE, memory);
        job.weights = SCRATCH_ARRAY(memory, real, count_points(&job.points) * TAPS);
    }
    if (job.packed && args->grad_coords.data)
        job.image = KERNEL(pack_for_windows)(&args->input, NULL, 0, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(job.workers, count_runs(&job.points, RUN), visit_points, &job);
    return for_input ? KERNEL(spread_windows)(&args->grad_input, &job.index, job.vectors,
                                              job.weights, job.workers, memory)
                     : STATUS_OK;
}

// A few images at a time, so that what one step writes is still in the cache for the next.
static status run_slices(const sample_bilinear_args *args, status run_slice(sample_job, scratch *),
                         scratch *memory) {
    const isize *shape = args->input.shape, points = args->coords.shape[2] * args->coords.shape[3];
    const isize image_size = (points + shape[2] * shape[3] + 1) * (shape[1] + LANES);
    const isize images =
        imax((isize)(CORE_BUDGET / sizeof(real)) * parallel_most_workers() / image_size, 1);
    const void *mark = scratch_mark(memory);
    status result = STATUS_OK;
    for (isize n = 0; n < shape[0] && result == STATUS_OK; n += images) {
        sample_bilinear_args slice = *args;
        tensor *tensors[] = {&slice.input, &slice.coords, &slice.output, &slice.grad_input,
                             &slice.grad_coords};
        const isize count = imin(images, shape[0] - n);
        for (int i = 0; i < 5; i++)
            *tensors[i] = sliced(*tensors[i], 0, n, 1, count);
        const sample_job job = {.args = &slice,
                                .points = {.coords = slice.coords,
                                           .height = shape[2],
                                           .width = shape[3],
                                           .relative = args->relative,
                                           .border = args->border},
                                .pixel_vectors = ceil_div(shape[1], LANES),
                                .packed = shape[1] >= LANES &&
                                          MOST_PIXELS_PER_POINT * points >= shape[2] * shape[3],
                                .workers = parallel_workers(0.5 * (double)(count * image_size))};
        result = run_slice(job, memory);
        scratch_rewind(memory, mark, NULL);
    }
    return result;
}

status KERNEL(sample_bilinear_forward)(const sample_bilinear_args *args, scratch *memory) {
    return run_slices(args, run_forward, memory);
}

status KERNEL(sample_bilinear_backward)(const sample_bilinear_args *args, scratch *memory) {
    return run_slices(args, run_backward, memory);
}
