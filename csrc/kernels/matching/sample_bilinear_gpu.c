// A thread takes one point: forward in a few channels, and backward in all. Neighbouring points
// mostly read neighbouring pixels, so the planes are read in place. The input's gradient is
// deformable convolution's, with one tap at each position.
#include "kernels/matching/sample_bilinear.h"

#include "primitives/bilinear/spread_gpu.h"
#include "primitives/long_sum_gpu.h"
#include "primitives/transpose_gpu.h"

enum { THREADS = 256, CHANNELS_EACH = 4, MOST_GRID_ROWS = 65535, MOST_POINTS = 1 << 30 };

// For one chunk.
typedef struct {
    sample_bilinear_args args;
    int first_row, first_column, count;
    divisor rows, columns;
    isize channel_step; // between a thread's groups of channels
    tap_table table;
} sample_job;

typedef struct {
    unsigned n, row, column;
    located y, x;
    int inside;
    isize top_left; // in the input, for channel 0
} sampled_point;

INLINE sampled_point point_at(const sample_job *job, unsigned number) {
    const sample_bilinear_args *args = &job->args;
    const int height = (int)args->input.shape[2], width = (int)args->input.shape[3];
    const int column = take_remainder(&number, job->columns),
              row = take_remainder(&number, job->rows);
    const real *coordinate = tensor_at(&args->coords, number, 0, row, column);
    const located x = locate_one(coordinate[0], args->relative ? job->first_column + column : 0,
                                 width, args->border);
    const located y = locate_one(coordinate[args->coords.stride[1]],
                                 args->relative ? job->first_row + row : 0, height, args->border);
    const isize *stride = args->input.stride;
    const int inside = corners_inside(y, x, height, width);
    return (sampled_point){number,
                           (unsigned)row,
                           (unsigned)column,
                           y,
                           x,
                           inside,
                           inside ? number * stride[0] + y.pixel * stride[2] + x.pixel * stride[3]
                                  : 0};
}

INLINE real4 read_corners(const tensor *input, const sampled_point *p, isize channel) {
    const isize first = p->top_left + channel * input->stride[1];
    real4 values = {0};
    UNROLL_ALL
    for (int i = 0; i < CORNERS; i++)
        if (p->inside >> i & 1)
            values[i] =
                ((const real *)
                     input->data)[first + i / 2 * input->stride[2] + i % 2 * input->stride[3]];
    return values;
}

GPU_KERNEL(sample_points, sample_job, THREADS, 4) {
    const unsigned number = (unsigned)block_x() * THREADS + (unsigned)thread_index();
    if (number >= (unsigned)job->count)
        return;
    const tensor *input = &job->args.input;
    const sampled_point p = point_at(job, number);
    for (isize first = block_y() * CHANNELS_EACH; first < input->shape[1];
         first += job->channel_step) {
        real4 corners[CHANNELS_EACH];
        UNROLL_ALL
        for (int i = 0; i < CHANNELS_EACH; i++)
            corners[i] = read_corners(input, &p, imin(first + i, input->shape[1] - 1));
        UNROLL_ALL
        for (int i = 0; i < CHANNELS_EACH; i++)
            if (first + i < input->shape[1])
                *tensor_at(&job->args.output, p.n, first + i, p.row, p.column) =
                    blend_corners(corners[i], p.y.weight, p.x.weight, 1).value;
    }
}

INLINE void write_slopes(const sample_bilinear_args *args, const sampled_point *p) {
    real4 dots = {0};
    rare_total totals[CORNERS];
    term_count terms = 0;
    for (isize first = 0; first < args->input.shape[1]; first += CHANNELS_EACH) {
        UNROLL_ALL
        for (isize c = first; c < first + CHANNELS_EACH; c++)
            if (c < args->input.shape[1])
                dots = add_scaled(dots, *tensor_at(&args->output, p->n, c, p->row, p->column),
                                  read_corners(&args->input, p, c));
        carry_if_long(&terms, CHANNELS_EACH, (real *)&dots, 1, totals, CORNERS);
    }
    settle_if_long(terms, (real *)&dots, 1, totals, CORNERS);
    UNROLL_ALL
    for (int i = 0; i < CORNERS; i++)
        dots[i] = p->inside >> i & 1 ? dots[i] : 0;
    const blended slopes = blend_corners(dots, p->y.weight, p->x.weight, 1);
    const real nan_if_invalid = 0 * (p->x.weight + p->y.weight);
    real *to = tensor_at(&args->grad_coords, p->n, 0, p->row, p->column);
    to[0] = p->x.moves ? slopes.by_x : nan_if_invalid;
    to[args->grad_coords.stride[1]] = p->y.moves ? slopes.by_y : nan_if_invalid;
}

GPU_KERNEL(visit_points, sample_job, THREADS, 4) {
    const unsigned number = (unsigned)block_x() * THREADS + (unsigned)thread_index();
    if (number >= (unsigned)job->count)
        return;
    const sampled_point p = point_at(job, number);
    if (job->table.weights)
        note_tap(&job->table, number, p.y, p.x, p.inside, corner_weights(p.y, p.x, 1));
    if (job->args.grad_coords.data)
        write_slopes(&job->args, &p);
}

#ifdef ON_HOST
static chunking cut_points(const sample_bilinear_args *args, isize most_points) {
    const isize *shape = args->coords.shape;
    return cut_into_chunks(shape[0], shape[2], shape[3], most_points);
}

static sample_job job_for(const sample_bilinear_args *args, chunk c) {
    sample_job job = {*args,
                      (int)c.rows.begin,
                      (int)c.columns.begin,
                      (int)positions_in(c),
                      divisor_of(range_size(c.rows)),
                      divisor_of(range_size(c.columns))};
    job.args.input = stored_part(args->input, 0, c.images);
    job.args.coords = part_in(c, args->coords);
    job.args.output = part_in(c, args->output);
    job.args.grad_coords = part_in(c, args->grad_coords);
    return job;
}

status KERNEL(sample_bilinear_forward)(const sample_bilinear_args *args, gpu *device) {
    const chunking chunks = cut_points(args, MOST_POINTS);
    const isize groups = imin(ceil_div(args->input.shape[1], CHANNELS_EACH), MOST_GRID_ROWS);
    for (isize i = 0; i < chunks.count; i++) {
        sample_job job = job_for(args, chunk_at(&chunks, i));
        job.channel_step = groups * CHANNELS_EACH;
        LAUNCH(device, sample_points, ((gpu_grid){ceil_div(job.count, THREADS), groups}), 0, &job);
    }
    return STATUS_OK;
}

status KERNEL(sample_bilinear_backward)(const sample_bilinear_args *args, gpu *device) {
    const isize *shape = args->input.shape,
                row_bytes = gpu_small_count(device, shape[1] * (isize)sizeof(real));
    const isize gradient_bytes =
        args->grad_input.data ? shape[0] * row_bytes * shape[2] * shape[3] : 0;
    const chunking chunks = cut_points(
        args, gradient_bytes ? chunk_bytes(device) / (row_bytes + BYTES_PER_TAP) : MOST_POINTS);
    if (chunks.count == 0)
        gpu_zero(device, args->grad_input.data, gradient_bytes);
    tap_table table = {0};
    real *upstream = NULL;
    for (isize i = 0; i < chunks.count; i++) {
        const chunk c = chunk_at(&chunks, i);
        if (gradient_bytes && i == 0)
            upstream = GPU_ARRAY(device, real, positions_in(c) * shape[1]);
        const column_layout layout = lay_out_columns(upstream, c, 1, shape[1], 1, 1);
        if (gradient_bytes && i == 0)
            table = reserve_taps(device, &layout, shape[2], shape[3]);
        begin_taps(&table, &layout);
        sample_job job = job_for(args, c);
        job.table = table;
        LAUNCH(device, visit_points, blocks_for(job.count, THREADS), 0, &job);
        if (gradient_bytes) {
            copy_channels_last(device, &job.args.output, upstream);
            KERNEL(spread_taps)(device, &table, &layout, c, &args->grad_input);
        }
    }
    return STATUS_OK;
}
#endif
