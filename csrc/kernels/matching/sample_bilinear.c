// Bilinear sampling and warping. The taps of a run of points are found once, and serve every
// channel. With enough channels and points, vectors run across the channels of a packed copy.
// Otherwise they run across the points, and read each plane in place.
//
// The input's gradient is gathered, a row of the image at a time, from the points that meet that
// row. It therefore splits over many threads even for one image with one channel.
#include "kernels/matching/sample_bilinear.h"

#include "primitives/bilinear/windows.h"
#include "runtime/parallel.h"

enum { RUN_STRIPS = 8, RUN = RUN_STRIPS * LANES, SIDE = 2, TAPS = SIDE * SIDE };

typedef struct {
    const sample_bilinear_args *args;
    sampling points;
    bool packed;
    int workers;
    pixels image, upstream; // if packed
    vec *buffers;           // if packed: a run of vectors, or a row of the image, for each worker
    window_index index;     // for the input's gradient
    real *weights;          // likewise: [point][tap]
} sample_job;

// For reading planes in place. An offset is valid even where its tap is outside.
typedef struct {
    vec_mask inside[TAPS];
    isize offset[TAPS][LANES];
} places;

INLINE void find_places(const tensor *input, const taps *t, places *found) {
    const int32_t height = (int32_t)input->shape[2], width = (int32_t)input->shape[3];
    UNROLL
    for (int tap = 0; tap < TAPS; tap++) {
        const vec_int32 y = t->y.pixel + tap / 2, x = t->x.pixel + tap % 2;
        const vec_int32 inside = (y >= 0) & (y < height) & (x >= 0) & (x < width);
        found->inside[tap] = __builtin_convertvector(inside, vec_mask);
        for (int lane = 0; lane < LANES; lane++)
            found->offset[tap][lane] =
                (y & inside)[lane] * input->stride[2] + (x & inside)[lane] * input->stride[3];
    }
}

INLINE void read_places(const tensor *input, isize n, isize c, const places *p, vec values[TAPS]) {
    static const real nothing = 0;
    const bool empty = input->shape[2] == 0 || input->shape[3] == 0;
    const real *plane = empty ? &nothing : tensor_at(input, n, c, 0, 0);
    UNROLL
    for (int tap = 0; tap < TAPS; tap++) {
        vec read = {0};
        UNROLL
        for (int lane = 0; lane < LANES; lane++)
            read[lane] = plane[p->offset[tap][lane]];
        values[tap] = vec_keep(p->inside[tap], read);
    }
}

static void sample_planes(const void *context, range runs, int worker) {
    const sample_job *job = context;
    const tensor *input = &job->args->input;
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->points, RUN, index);
        const matrix output = by_point(&job->args->output, r);
        for (isize i = 0; i < r.count; i += LANES) {
            const taps t = find_taps(&job->points, r, i);
            places p;
            find_places(input, &t, &p);
            for (isize c = 0; c < input->shape[1]; c++) {
                vec values[TAPS];
                read_places(input, r.n, c, &p, values);
                vec_store_first(matrix_at(output, i, c), 1, r.count - i, interpolate(&t, values));
            }
        }
    }
}

static void sample_packed(const void *context, range runs, int worker) {
    const sample_job *job = context;
    const isize channels = job->args->input.shape[1];
    vec *vectors = job->buffers + RUN * job->image.depth * worker;
    corner corners[RUN];
    real weights[TAPS][RUN];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->points, RUN, index);
        uint32_t invalid[RUN_STRIPS];
        for (isize i = 0; i < r.count; i += LANES) {
            const taps t = find_taps(&job->points, r, i);
            find_corners(&t, 0, r.count - i, corners + i);
            UNROLL
            for (int tap = 0; tap < TAPS; tap++)
                vec_store(weights[tap] + i, tap_weight(&t, tap));
            invalid[i / LANES] = vec_bits(~(tap_weight(&t, 0) >= 0));
        }
        KERNEL(blend_windows)(&job->image, r.n,
                              &(windows){corners, vectors, weights[0], r.count, SIDE, RUN});
        // A NaN coordinate has met no pixel.
        for (isize i = 0; i < r.count; i += LANES)
            for (uint32_t bits = invalid[i / LANES]; bits; bits &= bits - 1)
                for (isize c = 0, point = i + __builtin_ctz(bits); c < job->image.depth; c++)
                    vectors[point * job->image.depth + c] = vec_splat(weights[0][point]);
        unpack_vectors(by_point(&job->args->output, r), vectors, r.count, channels);
    }
}

// The sum over channels of the output's gradient times each tap's pixel.
static void dot_planes(const sample_job *job, run r, isize i, const taps *t, real dots[TAPS][RUN]) {
    const tensor *input = &job->args->input;
    const matrix upstream = by_point(&job->args->output, r);
    places p;
    find_places(input, t, &p);
    vec sums[TAPS] = {0};
    for (isize c = 0; c < input->shape[1]; c++) {
        const vec grad =
            vec_load_first(matrix_at(upstream, i, c), upstream.row_stride, r.count - i);
        vec values[TAPS];
        read_places(input, r.n, c, &p, values);
        UNROLL
        for (int tap = 0; tap < TAPS; tap++)
            sums[tap] = vec_fma(grad, values[tap], sums[tap]);
    }
    UNROLL
    for (int tap = 0; tap < TAPS; tap++)
        vec_store(dots[tap] + i, vec_keep(p.inside[tap], sums[tap]));
}

// Finds the coordinates' gradient, and what the input's will need.
static void visit_points(const void *context, range runs, int worker) {
    const sample_job *job = context;
    const sample_bilinear_args *args = job->args;
    taps strips[RUN_STRIPS];
    corner own_corners[RUN];
    real dots[TAPS][RUN];
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->points, RUN, index);
        corner *corners = args->grad_input.data ? job->index.corners + r.first : own_corners;
        for (isize i = 0; i < r.count; i += LANES) {
            const taps t = strips[i / LANES] = find_taps(&job->points, r, i);
            find_corners(&t, 0, r.count - i, corners + i);
            for (int tap = 0; args->grad_input.data && tap < TAPS; tap++)
                vec_store_first(job->weights + (r.first + i) * TAPS + tap, TAPS, r.count - i,
                                tap_weight(&t, tap));
            if (args->grad_coords.data && !job->packed)
                dot_planes(job, r, i, &t, dots);
        }
        vec *upstream = job->packed ? job->upstream.data + r.first * job->upstream.depth : NULL;
        if (job->packed)
            pack_vectors(upstream, by_point(&args->output, r), r.count, args->input.shape[1]);
        if (!args->grad_coords.data)
            continue;
        if (job->packed)
            KERNEL(dot_windows)(&job->image, r.n,
                                &(windows){corners, upstream, dots[0], r.count, SIDE, RUN});
        for (isize i = 0; i < r.count; i += LANES) {
            const taps *t = &strips[i / LANES];
            vec sums[TAPS];
            UNROLL
            for (int tap = 0; tap < TAPS; tap++)
                sums[tap] = vec_load(dots[tap] + i);
            store_slopes(&args->grad_coords, r, i, t, slope_along_x(t, sums),
                         slope_along_y(t, sums));
        }
    }
}

static void spread_planes(const void *context, range rows, int worker) {
    const sample_job *job = context;
    const tensor *grad = &job->args->grad_input, *upstream = &job->args->output;
    const window_index index = job->index;
    const isize channels = grad->shape[1], columns = upstream->shape[3];
    for (isize row = rows.begin; row < rows.end; row++) {
        const isize n = row / index.height, y = row % index.height;
        real *sums = tensor_at(grad, n, 0, y, 0);
        for (isize c = 0; c < channels; c++)
            zero_row(sums + c * grad->stride[1], index.width);
        const range meeting = points_meeting(&index, n, y);
        range grid_row = {0, 0}; // neighbours mostly share it, which saves a division
        const real *from_row = NULL;
        for (isize i = meeting.begin; i < meeting.end; i++) {
            const isize point = index.by_top_row.items[i];
            if (!in_range(point, grid_row)) {
                grid_row = (range){point - point % columns, point - point % columns + columns};
                from_row = tensor_at(upstream, n, 0, point / columns - n * upstream->shape[2], 0);
            }
            const corner at = index.corners[point];
            const real *from = from_row + (point - grid_row.begin) * upstream->stride[3];
            const real *weights = job->weights + point * TAPS + (y - at.y) * SIDE;
            const real left = weights[0], right = weights[1];
            for (isize c = 0; c < channels; c++) {
                const real value = from[c * upstream->stride[1]];
                real *to = sums + c * grad->stride[1];
                if (at.x >= 0)
                    to[at.x] += left * value;
                if (at.x + 1 < index.width)
                    to[at.x + 1] += right * value;
            }
        }
    }
}

static sample_job plan_job(const sample_bilinear_args *args) {
    const isize *shape = args->input.shape;
    sample_job job = {args, {args->coords, shape[2], shape[3], args->relative, args->border}};
    const isize points = count_points(&job.points);
    // A few points on a large image would not repay its copy.
    job.packed = shape[1] >= LANES && 4 * points >= shape[0] * shape[2] * shape[3];
    job.workers = parallel_workers((double)(points + shape[0] * shape[2]) * (double)(shape[1] + 4));
    return job;
}

status KERNEL(sample_bilinear_forward)(const sample_bilinear_args *args, scratch *memory) {
    sample_job job = plan_job(args);
    if (job.packed) {
        job.image = KERNEL(reserve_pixels)(&args->input, memory);
        job.buffers = SCRATCH_ARRAY(memory, vec, RUN * job.image.depth * job.workers);
        if (memory->exhausted)
            return STATUS_NO_MEMORY;
        KERNEL(pack_pixels)(&job.image, &args->input);
    }
    parallel_for(job.workers, count_runs(&job.points, RUN),
                 job.packed ? sample_packed : sample_planes, &job);
    return STATUS_OK;
}

status KERNEL(sample_bilinear_backward)(const sample_bilinear_args *args, scratch *memory) {
    sample_job job = plan_job(args);
    const isize *shape = args->input.shape;
    const bool for_input = args->grad_input.data,
               packs_image = job.packed && args->grad_coords.data;
    if (job.packed)
        job.upstream = KERNEL(reserve_pixels)(&args->output, memory);
    if (packs_image)
        job.image = KERNEL(reserve_pixels)(&args->input, memory);
    if (for_input) {
        job.index = KERNEL(reserve_index)(&job.points, SIDE, memory);
        job.weights = SCRATCH_ARRAY(memory, real, count_points(&job.points) * TAPS);
        job.buffers = SCRATCH_ARRAY(memory, vec, shape[3] * job.upstream.depth * job.workers);
    }
    if (memory->exhausted)
        return STATUS_NO_MEMORY;

    if (packs_image)
        KERNEL(pack_pixels)(&job.image, &args->input);
    parallel_for(job.workers, count_runs(&job.points, RUN), visit_points, &job);
    if (!for_input || shape[3] == 0)
        return STATUS_OK;
    KERNEL(build_index)(&job.index);
    if (job.packed)
        KERNEL(spread_windows)(&args->grad_input, &job.index, &job.upstream, job.weights,
                               job.buffers, job.workers);
    else
        parallel_for(job.workers, shape[0] * shape[2], spread_planes, &job);
    return STATUS_OK;
}
