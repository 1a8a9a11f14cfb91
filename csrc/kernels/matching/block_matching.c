// A cost volume has an element for every pixel, which a box sum must then read. Where windows share
// few pixels, it is cheaper to sum each output in registers. A worker copies one window of input1,
// and the part of input2 that its shifts reach. Vectors run along the window's rows.
#include "kernels/matching/block_matching.h"

#include "kernels/matching/cost_volume.h"
#include "primitives/long_sum.h"

#include <math.h>

enum { ROWS_AT_ONCE = 4 };

typedef struct {
    const correlation_args *args;
    isize rows, pitch; // of a copied channel, of either input
    real *copies;      // two for each worker
} blocks_job;

// Along one axis: the positions that are copied, which are all inside the images.
typedef struct {
    range first, second;
    shifts cells;
} reach;

static reach reach_of(const correlation_args *args, int axis, isize output) {
    const correlation_axis o = args->axes[axis];
    const isize size = args->input1.shape[2 + axis], patch = args->output.shape[1 + axis];
    const shifts cells = {o.offset - (patch - 1) / 2 * o.patch_dilation, o.patch_dilation, patch};
    const isize start = output * o.stride - o.padding;
    const range first = clip_range(start, start + o.kernel, size);
    return (reach){first, columns_reached(cells, first, size), cells};
}

// The terms of one cell: how many, and where they start in each copy.
typedef struct {
    isize count, first, second;
} overlap;

INLINE overlap overlap_at(const reach *r, isize cell) {
    const isize shift = shift_at(r->cells, cell);
    const isize begin = imax(r->first.begin, r->second.begin - shift);
    const isize end = imin(r->first.end, r->second.end - shift);
    return begin < end
               ? (overlap){end - begin, begin - r->first.begin, begin + shift - r->second.begin}
               : (overlap){0};
}

static void copy_window(const blocks_job *job, const tensor *input, isize n, range rows,
                        range columns, real *to) {
    for (isize c = 0; c < input->shape[1] && range_size(rows) * range_size(columns) > 0; c++) {
        const matrix from = {tensor_at(input, n, c, rows.begin, columns.begin), input->stride[2],
                             input->stride[3]};
        copy_matrix((matrix){to + c * job->rows * job->pitch, job->pitch, 1}, from,
                    range_size(rows), range_size(columns));
    }
}

INLINE vec dot_strip(const real *a, const real *b, isize pitch, isize rows, isize columns) {
    vec sums[ROWS_AT_ONCE] = {0};
    isize row = 0;
    for (; row + ROWS_AT_ONCE <= rows; row += ROWS_AT_ONCE) {
        UNROLL
        for (isize k = 0; k < ROWS_AT_ONCE; k++)
            sums[k] = vec_fma(vec_load_first(a + (row + k) * pitch, 1, columns),
                              vec_load_first(b + (row + k) * pitch, 1, columns), sums[k]);
    }
    for (; row < rows; row++)
        sums[0] = vec_fma(vec_load_first(a + row * pitch, 1, columns),
                          vec_load_first(b + row * pitch, 1, columns), sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE real dot_window(const blocks_job *job, const real *a, const real *b, overlap y, overlap x) {
    const isize pitch = job->pitch, channels = job->args->input1.shape[1];
    vec_wide total = {0};
    for (isize c = 0; c < channels; c++) {
        const real *first = a + (c * job->rows + y.first) * pitch + x.first;
        const real *second = b + (c * job->rows + y.second) * pitch + x.second;
        isize i = 0;
        for (; i + LANES <= x.count; i += LANES)
            total += WIDENED(dot_strip(first + i, second + i, pitch, y.count, LANES));
        if (i < x.count)
            total += WIDENED(dot_strip(first + i, second + i, pitch, y.count, x.count - i));
    }
    return vec_sum(NARROWED(total));
}

// A task is one row of one window's patch.
static void match_rows(const void *context, range tasks, int worker) {
    const blocks_job *job = context;
    const correlation_args *args = job->args;
    const isize *shape = args->output.shape, size = args->input1.shape[1] * job->rows * job->pitch;
    real *a = job->copies + 2 * size * worker, *b = a + size;
    for (isize window = tasks.begin / shape[1]; window * shape[1] < tasks.end; window++) {
        const isize n = window / (shape[3] * shape[4]), place = window % (shape[3] * shape[4]);
        const reach y = reach_of(args, 0, place / shape[4]),
                    x = reach_of(args, 1, place % shape[4]);
        copy_window(job, &args->input1, n, y.first, x.first, a);
        copy_window(job, &args->input2, n, y.second, x.second, b);
        const range rows =
            clip_range(tasks.begin - window * shape[1], tasks.end - window * shape[1], shape[1]);
        for (isize p = rows.begin; p < rows.end; p++)
            for (isize q = 0; q < shape[2]; q++)
                tensor_at(&args->output, n, p, q, 0)[place] =
                    (real)args->scale * dot_window(job, a, b, overlap_at(&y, p), overlap_at(&x, q));
    }
}

static isize most_reached(const correlation_args *args, int axis) {
    const correlation_axis o = args->axes[axis];
    return imin(o.kernel + (args->output.shape[1 + axis] - 1) * o.patch_dilation,
                args->input1.shape[2 + axis]);
}

// An odd number of cache lines, so that a column's rows do not collide in the cache.
static isize pitch_for(const correlation_args *args) {
    const isize line = CACHE_LINE / sizeof(real);
    return (ceil_div(most_reached(args, 1), line) | 1) * line;
}

double KERNEL(estimate_block_matching)(const correlation_args *args) {
    const correlation_axis y = args->axes[0], x = args->axes[1];
    const isize *shape = args->output.shape;
    const double channels = (double)args->input1.shape[1];
    const double copied = channels * (double)most_reached(args, 0) * (double)pitch_for(args);
    if (y.dilation * x.dilation > 1 || y.kernel > LONG_SUM || copied * sizeof(real) > CORE_BUDGET)
        return INFINITY;
    const double strips = channels * (double)ceil_div(x.kernel, LANES);
    const double each = 20 + strips * (5 + 1.2 * (double)y.kernel);
    return (double)(shape[3] * shape[4]) * (copied + (double)(shape[1] * shape[2]) * each);
}

status KERNEL(match_blocks)(const correlation_args *args, scratch *memory) {
    const isize *shape = args->output.shape;
    const int workers =
        parallel_workers(0.3 * (double)shape[0] * KERNEL(estimate_block_matching)(args));
    blocks_job job = {args, most_reached(args, 0), pitch_for(args)};
    job.copies =
        SCRATCH_ARRAY(memory, real, 2 * args->input1.shape[1] * job.rows * job.pitch * workers);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, shape[0] * shape[3] * shape[4] * shape[1], match_rows, &job);
    return STATUS_OK;
}
