// Reduces a correlation with any options to cost volumes on strided views. Each axis splits into
// parts, and each pair of parts is one volume:
//
// - Kernel taps that land on the same lattice of input1 (one position per stride) form a group.
//   The group's share of the output is a box sum over one volume, whatever the number of taps.
// - Patch cells that land on the same lattice of input2 form a phase.
// - Tall images are cut into bands, and batches into runs of images, which bounds the scratch.
//
// A piece is a part along each axis, for one run of images. For example, along an axis with stride
// 2, kernel size 3 and a patch of 3, output o reads input1 at 2o, 2o + 1 and 2o + 2:
//
//     taps 0 and 2 read even positions   group 0: its volume is summed at o and o + 1
//     tap 1 reads odd positions          group 1: its volume is taken at o
//     cells 0 and 2 shift by -1 and +1   phase 0: the other lattice of input2, at two shifts
//     cell 1 shifts by 0                 phase 1: the same lattice, at one shift
//
// That is four parts, each with stride 1 on its lattices. Stride 1 gives one group and one phase.
// No part holds a position that the definition leaves out, so an infinity there cannot reach a
// result. Only the runs of images, which do not affect the bits, depend on the thread count.
#include "kernels/matching/correlation.h"

#include "kernels/matching/cost_volume.h"

#include <math.h>

enum { BAND_BYTES = 4 << 20, RUN_BYTES_PER_THREAD = 512 << 10 };

typedef struct {
    correlation_axis options;
    isize size, patch, outputs;
    isize groups, tap_step, phases, shift_step, bands, band;
} axis_split;

typedef struct {
    isize a_first, a_count, b_first, b_count; // positions in the inputs, one stride apart
    isize first_cell;
    shifts cells;
    shifts taps; // output o sums the volume at o + each tap
} axis_part;

typedef struct {
    const correlation_args *args;
    bool backward;
    axis_split axes[2];
    isize images;    // in one piece
    bool box_sum;    // the kernel has several taps, so volumes pass through `buffer`
    bool accumulate; // the pieces do not write each element exactly once
    volume_workspace workspace;
    real *buffer, *lines;
    isize line_size;
} plan;

static isize gcd(isize a, isize b) {
    return b == 0 ? a : gcd(b, a % b);
}

static axis_split split_axis(const correlation_args *args, int axis) {
    const correlation_axis o = args->axes[axis];
    axis_split s = {o, .size = args->input1.shape[2 + axis], .patch = args->output.shape[1 + axis],
                    .outputs = args->output.shape[3 + axis], .bands = 1};
    const isize tap_factor = gcd(o.stride, o.dilation),
                cell_factor = gcd(o.stride, o.patch_dilation);
    s.tap_step = o.dilation / tap_factor;
    // Taps further apart than the output is long would leave gaps in the lattice.
    s.groups = s.tap_step <= s.outputs ? imin(o.kernel, o.stride / tap_factor) : o.kernel;
    s.phases = imin(s.patch, o.stride / cell_factor);
    s.shift_step = o.patch_dilation / cell_factor;
    s.band = ceil_div(s.size, o.stride);
    return s;
}

static isize count_parts(const axis_split *s) {
    return s->groups * s->phases * s->bands;
}

static axis_part part_at(const axis_split *s, isize index) {
    const correlation_axis o = s->options;
    const isize phase = index % s->phases, group = index / s->phases % s->groups;
    const isize band = index / s->phases / s->groups;
    const isize taps = ceil_div(o.kernel - group, s->groups);
    const isize cells = ceil_div(s->patch - phase, s->phases);

    const shifts a = {group * o.dilation - o.padding, o.stride,
                      s->outputs + (taps - 1) * s->tap_step};
    range in_a = shifts_within(a, 0, s->size);
    in_a = clip_range(in_a.begin + band * s->band, in_a.begin + (band + 1) * s->band, in_a.end);
    const isize a_first = shift_at(a, in_a.begin);

    const shifts b = {a_first + (phase - (s->patch - 1) / 2) * o.patch_dilation + o.offset,
                      o.stride, range_size(in_a) + (cells - 1) * s->shift_step};
    const range in_b = shifts_within(b, 0, s->size);
    return (axis_part){.a_first = a_first,
                       .a_count = range_size(in_a),
                       .b_first = range_size(in_b) ? shift_at(b, in_b.begin) : 0,
                       .b_count = range_size(in_b),
                       .first_cell = phase,
                       .cells = {-in_b.begin, s->shift_step, cells},
                       .taps = {-in_a.begin, s->tap_step, taps}};
}

static tensor sliced(tensor t, int axis, isize first, isize step, isize count) {
    t.data = (real *)t.data + first * t.stride[axis];
    t.stride[axis] *= count > 1 ? step : 1;
    t.shape[axis] = count;
    return t;
}

static tensor dense_like(tensor t, real *data) {
    t.data = data;
    t.stride[4] = 1;
    for (int axis = 3; axis >= 0; axis--)
        t.stride[axis] = t.stride[axis + 1] * t.shape[axis + 1];
    return t;
}

// to[n, p, q, y, x] += sum over t, u of from[n, p, q, y + rows(t), x + columns(u)]
typedef struct {
    const plan *plan;
    tensor to, from;
    shifts rows, columns;
    bool clear;
} box_sum_job;

static void add_row(real *restrict to, const real *restrict from, isize stride, isize count) {
    for (isize x = 0; x < count; x += LANES)
        vec_store_first(to + x, 1, count - x,
                        vec_load_first(to + x, 1, count - x) +
                            vec_load_first(from + x * stride, stride, count - x));
}

static void box_sum_rows(const void *context, range rows, int worker) {
    const box_sum_job *job = context;
    const isize *shape = job->to.shape, width = job->from.shape[4];
    const range taps = shifts_reaching(job->columns, 0, shape[4], width);
    real *line = job->plan->lines + worker * job->plan->line_size;
    for (isize row = rows.begin; row < rows.end; row++) {
        const isize y = row % shape[3], q = row / shape[3] % shape[2];
        const isize p = row / shape[3] / shape[2] % shape[1],
                    n = row / shape[3] / shape[2] / shape[1];
        real *to = tensor_at(&job->to, n, p, q, y);
        if (job->clear)
            zero_row(to, shape[4]);
        const range above = shifts_reaching(job->rows, y, 1, job->from.shape[3]);
        zero_row(line, width);
        for (isize t = above.begin; t < above.end; t++)
            add_row(line, tensor_at(&job->from, n, p, q, y + shift_at(job->rows, t)),
                    job->from.stride[4], width);
        for (isize u = taps.begin; u < taps.end; u++) {
            const isize shift = shift_at(job->columns, u);
            const range x = clip_range(-shift, width - shift, shape[4]);
            add_row(to + x.begin, line + (x.begin + shift), 1, range_size(x));
        }
    }
}

static void box_sum(box_sum_job job) {
    // A band reaches only some of the output's rows.
    const isize last = shift_at(job.rows, job.rows.count - 1);
    const range reached = clip_range(-last, job.from.shape[3] - job.rows.first, job.to.shape[3]);
    if (!job.clear) {
        job.to = sliced(job.to, 3, reached.begin, 1, range_size(reached));
        job.rows.first += reached.begin;
    }
    const isize *shape = job.to.shape;
    parallel_for(job.plan->workspace.workers, shape[0] * shape[1] * shape[2] * shape[3],
                 box_sum_rows, &job);
}

static tensor input_view(const plan *plan, tensor t, range images, const axis_part parts[2],
                         bool second) {
    if (!t.data)
        return t;
    t = sliced(t, 0, images.begin, 1, range_size(images));
    for (int axis = 0; axis < 2; axis++) {
        const axis_part *part = &parts[axis];
        t = sliced(t, 2 + axis, second ? part->b_first : part->a_first,
                   plan->axes[axis].options.stride, second ? part->b_count : part->a_count);
    }
    return t;
}

static void run_piece(const plan *plan, range images, const axis_part parts[2]) {
    const correlation_args *args = plan->args;
    tensor output = sliced(args->output, 0, images.begin, 1, range_size(images));
    for (int axis = 0; axis < 2; axis++)
        output = sliced(output, 1 + axis, parts[axis].first_cell, plan->axes[axis].phases,
                        parts[axis].cells.count);

    cost_volume v = {.a = input_view(plan, args->input1, images, parts, false),
                     .b = input_view(plan, args->input2, images, parts, true),
                     .volume = output,
                     .rows = parts[0].cells,
                     .columns = parts[1].cells,
                     .scale = (real)args->scale};
    for (int axis = 0; axis < 2; axis++)
        v.volume = sliced(v.volume, 3 + axis, plan->box_sum ? 0 : -parts[axis].taps.first, 1,
                          parts[axis].a_count);
    if (plan->box_sum)
        v.volume = dense_like(v.volume, plan->buffer);

    if (plan->backward) {
        if (plan->box_sum)
            box_sum((box_sum_job){plan, v.volume, output, mirrored(parts[0].taps),
                                  mirrored(parts[1].taps), .clear = true});
        const tensor grad_a = input_view(plan, args->grad1, images, parts, false);
        const tensor grad_b = input_view(plan, args->grad2, images, parts, true);
        KERNEL(volume_gradients)(&v, &grad_a, &grad_b, plan->accumulate, &plan->workspace);
    } else {
        KERNEL(fill_volume)(&v, &plan->workspace);
        if (plan->box_sum)
            box_sum((box_sum_job){plan, output, v.volume, parts[0].taps, parts[1].taps,
                                  .clear = false});
    }
}

static void run_pieces(const plan *plan) {
    const isize batch = plan->args->output.shape[0];
    for (isize n = 0; n < batch; n += plan->images) {
        for (isize i = 0; i < count_parts(&plan->axes[0]); i++) {
            axis_part parts[2] = {part_at(&plan->axes[0], i)};
            for (isize j = 0; parts[0].a_count > 0 && j < count_parts(&plan->axes[1]); j++) {
                parts[1] = part_at(&plan->axes[1], j);
                if (parts[1].a_count > 0)
                    run_piece(plan, clip_range(n, n + plan->images, batch), parts);
            }
        }
    }
}

// Chooses the bands and runs of images, and returns the shape of the largest piece.
static cost_volume size_pieces(plan *plan) {
    const isize *input = plan->args->input1.shape;
    axis_split *y = &plan->axes[0], *x = &plan->axes[1];
    const shifts rows = {0, y->shift_step, ceil_div(y->patch, y->phases)};
    const shifts columns = {0, x->shift_step, ceil_div(x->patch, x->phases)};
    const isize height = y->band, width = x->band, halo = shift_at(rows, rows.count - 1);

    // A box sum's buffer may be no larger than a quarter of the arrays of the call.
    const double volume_row =
        plan->box_sum ? (double)(rows.count * columns.count) * (double)width : 0;
    const double arrays = (double)(input[0] * y->patch * x->patch * y->outputs * x->outputs) +
                          2 * (double)(input[0] * input[1] * input[2] * input[3]);
    const double buffer_rows = arrays / 4 / fmax(volume_row, 1);
    const double row_bytes = ((double)(input[1] * width) + volume_row) * sizeof(real);
    // Bands much shorter than the halo would spend their time packing it.
    const double wanted = fmin(fmax(BAND_BYTES / row_bytes, 4 * (double)halo), buffer_rows);
    const isize piece_rows = (isize)fmax(wanted, 1);
    y->bands = ceil_div(height, piece_rows);
    y->band = ceil_div(height, y->bands);
    const double run_rows = (double)RUN_BYTES_PER_THREAD * parallel_get_threads() / row_bytes;
    plan->images = iclamp((isize)fmin(run_rows, buffer_rows) / height, 1, input[0]);
    return (cost_volume){.a.shape = {plan->images, input[1], y->band, width},
                         .b.shape = {plan->images, input[1], imin(y->band + halo, height), width},
                         .rows = rows,
                         .columns = columns};
}

// Whether the pieces write each element of the results exactly once.
static bool writes_once(const plan *plan) {
    for (int axis = 0; axis < 2; axis++) {
        const axis_split *s = &plan->axes[axis];
        const axis_part first = part_at(s, 0);
        const bool whole =
            count_parts(s) == 1 && first.a_count == s->size && first.b_count == s->size;
        if (plan->backward ? !whole : plan->box_sum || s->options.padding > 0)
            return false;
    }
    return true;
}

static void clear(const tensor *t) {
    parallel_zero(t->data, t->shape[0] * t->stride[0] * (isize)sizeof(real));
}

static status correlate(const correlation_args *args, bool backward, scratch *memory) {
    const isize *input = args->input1.shape;
    if (input[1] * input[2] * input[3] == 0) { // only forward gets here: the gradients are empty
        clear(&args->output);
        return STATUS_OK;
    }
    plan plan = {args,
                 backward,
                 {split_axis(args, 0), split_axis(args, 1)},
                 .box_sum = args->axes[0].kernel > 1 || args->axes[1].kernel > 1};
    const cost_volume largest = size_pieces(&plan);
    plan.accumulate = !writes_once(&plan);
    plan.workspace = backward ? KERNEL(reserve_volume_gradients)(&largest, memory)
                              : KERNEL(reserve_volume)(&largest, memory);
    if (plan.box_sum) {
        const isize *a = largest.a.shape, cells = largest.rows.count * largest.columns.count;
        plan.line_size = round_up(imax(a[3], args->output.shape[4]), CACHE_LINE);
        plan.buffer = scratch_take(memory, a[0] * a[2] * a[3], cells * (isize)sizeof(real));
        plan.lines = SCRATCH_ARRAY(memory, real, plan.line_size * plan.workspace.workers);
    }
    if (memory->exhausted)
        return STATUS_NO_MEMORY;

    if (plan.accumulate && backward) {
        clear(&args->grad1);
        clear(&args->grad2);
    } else if (plan.accumulate) {
        clear(&args->output);
    }
    run_pieces(&plan);
    return STATUS_OK;
}

status KERNEL(correlation_forward)(const correlation_args *args, scratch *memory) {
    return correlate(args, false, memory);
}

status KERNEL(correlation_backward)(const correlation_args *args, scratch *memory) {
    return correlate(args, true, memory);
}
