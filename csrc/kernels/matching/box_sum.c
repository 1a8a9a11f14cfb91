// A window is summed one axis at a time: its rows into a line, and then along the line.
#include "kernels/matching/box_sum.h"

#include "primitives/long_sum.h"

INLINE void add_row(real *restrict to, isize to_stride, const real *restrict from, isize stride,
                    isize count) {
    if (to_stride > 1 || stride > 2) {
        for (isize x = 0; x < count; x++)
            to[x * to_stride] += from[x * stride];
        return;
    }
    for (isize x = 0; x < count; x += LANES)
        vec_store_first(to + x, 1, count - x,
                        vec_load_first(to + x, 1, count - x) +
                            vec_load_first(from + x * stride, stride, count - x));
}

INLINE void carry_after(long_sums *sums, isize term) {
    if (__builtin_expect((size_t)term % LONG_SUM == LONG_SUM - 1, false))
        carry(sums);
}

// A job covers rows `rows` of every plane (n, p, q).
typedef struct {
    const box_sum *sum;
    range rows;
    range column_taps; // those that reach the volume from some output
} sum_job;

INLINE real *row_of(const tensor *t, isize plane, isize y) {
    const isize *shape = t->shape;
    return tensor_at(t, plane / shape[2] / shape[1], plane / shape[2] % shape[1], plane % shape[2],
                     y);
}

// The outputs along an axis whose tap at `shift` lies in the volume.
INLINE range outputs_within(const box_sum *sum, int axis, isize shift) {
    const isize outputs = sum->output.shape[3 + axis], size = sum->volume.shape[3 + axis];
    if (sum->step[axis] == 1) // which needs no division
        return clip_range(-shift, size - shift, outputs);
    return shifts_within((shifts){shift, sum->step[axis], outputs}, 0, size);
}

static void sum_rows(const void *context, range tasks, int worker) {
    const sum_job *job = context;
    const box_sum *sum = job->sum;
    const isize width = sum->volume.shape[4], step = sum->step[1];
    real *line = sum->lines + worker * sum->line_size;
    double *totals = sum->totals + worker * sum->line_size;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize plane = task / range_size(job->rows),
                    y = job->rows.begin + task % range_size(job->rows);
        const real *from = row_of(&sum->volume, plane, 0);
        const range above =
            shifts_reaching(sum->taps[0], y * sum->step[0], 1, sum->volume.shape[3]);
        zero_row(line, width);
        long_sums down = {line, totals, width};
        for (isize t = above.begin; t < above.end; t++) {
            add_row(line, 1,
                    from + (y * sum->step[0] + shift_at(sum->taps[0], t)) * sum->volume.stride[3],
                    1, width);
            carry_after(&down, t);
        }
        settle(&down);
        real *to = row_of(&sum->output, plane, y);
        long_sums across = {to, totals, sum->output.shape[4]};
        for (isize u = job->column_taps.begin; u < job->column_taps.end; u++) {
            const isize shift = shift_at(sum->taps[1], u);
            const range x = outputs_within(sum, 1, shift);
            add_row(to + x.begin, 1, line + (x.begin * step + shift), step, range_size(x));
            carry_after(&across, u);
        }
        settle(&across);
    }
}

static void spread_rows(const void *context, range tasks, int worker) {
    const sum_job *job = context;
    const box_sum *sum = job->sum;
    const tensor *grad = &sum->output;
    const isize height = sum->volume.shape[3], width = sum->volume.shape[4], step = sum->step[1];
    const shifts taps = sum->taps[0];
    real *line = sum->lines + worker * sum->line_size;
    double *totals = sum->totals + worker * sum->line_size;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize plane = task / height, y = task % height;
        const real *from = row_of(grad, plane, 0);
        const range outputs = shifts_within((shifts){0, sum->step[0], grad->shape[3]},
                                            y - shift_at(taps, taps.count - 1), y - taps.first + 1);
        zero_row(line, grad->shape[4]);
        long_sums down = {line, totals, grad->shape[4]};
        for (isize o = outputs.begin; o < outputs.end; o++) {
            if (taps.step == 1 || (y - o * sum->step[0] - taps.first) % taps.step == 0)
                add_row(line, 1, from + o * grad->stride[3], grad->stride[4], grad->shape[4]);
            carry_after(&down, o);
        }
        settle(&down);
        real *to = row_of(&sum->volume, plane, y);
        long_sums across = {to, totals, width};
        zero_row(to, width);
        for (isize u = job->column_taps.begin; u < job->column_taps.end; u++) {
            const isize shift = shift_at(sum->taps[1], u);
            const range x = outputs_within(sum, 1, shift);
            add_row(to + (x.begin * step + shift), step, line + x.begin, 1, range_size(x));
            carry_after(&across, u);
        }
        settle(&across);
    }
}

static void run_rows(const box_sum *sum, range rows, parallel_body *body) {
    const isize *shape = sum->output.shape, span = (shape[4] - 1) * sum->step[1] + 1;
    const sum_job job = {sum, rows, shifts_reaching(sum->taps[1], 0, span, sum->volume.shape[4])};
    parallel_for(sum->workers, shape[0] * shape[1] * shape[2] * range_size(rows), body, &job);
}

void KERNEL(add_windows_to_output)(const box_sum *sum) {
    // A band of the volume reaches only some of the output's rows.
    const shifts taps = sum->taps[0], origins = {0, sum->step[0], sum->output.shape[3]};
    run_rows(
        sum,
        shifts_within(origins, -shift_at(taps, taps.count - 1), sum->volume.shape[3] - taps.first),
        sum_rows);
}

void KERNEL(fill_volume_from_output)(const box_sum *sum) {
    run_rows(sum, (range){0, sum->volume.shape[3]}, spread_rows);
}
