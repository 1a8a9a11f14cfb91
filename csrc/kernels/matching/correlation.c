// Reduces a correlation with any options to cost volumes on strided views. Each axis splits into
// parts, and each pair of parts is one volume:
//
// - Kernel taps that land on the same lattice of input1 (every `spacing`-th position) form a group.
//   The group's share of the output is a box sum over one volume, whatever the number of taps.
// - Patch cells that land on the same lattice of input2 form a phase.
// - For a box sum, tall images are cut into bands and batches into runs, which bounds its buffer.
//
// A parcel is a part along each axis, for one run of images. For example, along an axis with stride
// 2, kernel size 3 and a patch of 3, output o reads input1 at 2o, 2o + 1 and 2o + 2:
//
//     taps 0 and 2 read even positions   group 0: its volume is summed at o and o + 1
//     tap 1 reads odd positions          group 1: its volume is taken at o
//     cells 0 and 2 shift by -1 and +1   phase 0: the other lattice of input2, at two shifts
//     cell 1 shifts by 0                 phase 1: the same lattice, at one shift
//
// That is four parts, each with stride 1 on its lattices. Stride 1 gives one group and one phase.
//
// Every part packs its inputs anew, and kernel size 8 at stride 8 has 64 parts on each axis. An
// axis may therefore use a finer lattice than its stride, on which it has just one part, and leave
// the rest of the stride to the box sum. That never costs more than stride 1 does. Going forward,
// block_matching.c takes the calls that it can do for less.
//
// Only the runs of images, which do not affect the bits, depend on the thread count.
#include "kernels/matching/correlation.h"

#include "kernels/matching/block_matching.h"
#include "kernels/matching/box_sum.h"
#include "primitives/long_sum.h"

#include <math.h>

enum { BAND_BYTES = 4 << 20, RUN_BYTES_PER_THREAD = 512 << 10 };

typedef struct {
    correlation_axis options;
    isize size, patch, outputs;
    isize spacing, output_step; // their product is the stride
    isize groups, tap_step, phases, shift_step, bands, band;
} axis_split;

typedef struct {
    isize a_first, a_count, b_first, b_count; // positions in the inputs, `spacing` apart
    isize first_cell;
    shifts cells;
    shifts taps; // output o sums the volume at o * output_step + each tap
} axis_part;

typedef struct {
    const correlation_args *args;
    bool backward;
    axis_split axes[2];
    isize images;    // in one parcel
    bool box_sum;    // volumes pass through `buffer`
    bool accumulate; // the parcels do not write each element exactly once
    volume_workspace workspace;
    real *buffer, *lines;
    double *line_totals;
    double *totals[2]; // for a run of images of each result, if very many parcels add to it
    real *is_read[2];  // if the backward pass has gaps to leave out
    isize line_size;
} plan;

static isize gcd(isize a, isize b) {
    return b == 0 ? a : gcd(b, a % b);
}

// How many positions of the lattice lie from the first output to the last.
static isize output_span(const axis_split *s) {
    return (s->outputs - 1) * s->output_step + 1;
}

// The example above gives spacing 2, output_step 1, groups 2 with tap_step 1 (taps 0 and 2 are
// neighbours on their lattice), and phases 2 with shift_step 1. With `fine`, it gives spacing 1,
// output_step 2, one group and one phase.
static axis_split split_axis(const correlation_args *args, int axis, bool fine) {
    const correlation_axis o = args->axes[axis];
    axis_split s = {o,
                    .size = args->input1.shape[2 + axis],
                    .patch = args->output.shape[1 + axis],
                    .outputs = args->output.shape[3 + axis],
                    .spacing = o.stride,
                    .bands = 1};
    if (fine)
        s.spacing =
            gcd(gcd(o.stride, s.patch > 1 ? o.patch_dilation : 0), o.kernel > 1 ? o.dilation : 0);
    s.output_step = o.stride / s.spacing;
    const isize tap_factor = gcd(s.spacing, o.dilation),
                cell_factor = gcd(s.spacing, o.patch_dilation);
    s.tap_step = o.dilation / tap_factor;
    // Taps further apart than the output is long would leave gaps in the lattice.
    s.groups = s.tap_step <= output_span(&s) ? imin(o.kernel, s.spacing / tap_factor) : o.kernel;
    s.phases = imin(s.patch, s.spacing / cell_factor);
    s.shift_step = o.patch_dilation / cell_factor;
    s.band = ceil_div(s.size, s.spacing);
    return s;
}

static isize count_parts(const axis_split *s) {
    return s->groups * s->phases * s->bands;
}

static bool needs_box_sum(const axis_split axes[2]) {
    return axes[0].options.kernel * axes[0].output_step > 1 ||
           axes[1].options.kernel * axes[1].output_step > 1;
}

// In cycles for each element, roughly: packing it from every column, every second or any other,
// writing it to the output or through the box sum, and clearing it. A parcel costs a fixed amount.
static const double COPY = 1, COPY_ALTERNATE = 1.5, GATHER = 4, WRITE = 0.3, WRITE_SUMMED = 1,
                    CLEAR = 1.5, START_PARCEL = 10000;

static double estimate_cost(const axis_split axes[2], const isize shape[4], bool backward) {
    const axis_split *y = &axes[0], *x = &axes[1];
    const double channels = (double)shape[1], cells = (double)(y->patch * x->patch);
    const double positions =
        (double)(y->groups * y->band) * (double)(x->groups * round_up(x->band, LANES));
    const double copying = x->spacing == 1 ? COPY : x->spacing == 2 ? COPY_ALTERNATE : GATHER;
    const double packing = backward ? 2 * copying : copying; // it also adds to the gradients
    const double writing = needs_box_sum(axes) ? WRITE_SUMMED : WRITE;
    const bool clears = backward && y->spacing * x->spacing > 1;
    const double clearing = clears ? CLEAR * channels * (double)(y->size * x->size) : 0;
    return clearing +
           positions * ((double)(y->phases * x->phases) * channels * packing +
                        cells * (channels / LANES + writing)) +
           START_PARCEL * (double)count_parts(y) * (double)count_parts(x);
}

// Returns the cost.
static double choose_lattices(plan *plan) {
    double least = INFINITY;
    for (int choice = 0; choice < 4; choice++) {
        const axis_split axes[2] = {split_axis(plan->args, 0, choice & 1),
                                    split_axis(plan->args, 1, choice & 2)};
        const bool usable = (axes[0].output_step == 1 || axes[0].groups == 1) &&
                            (axes[1].output_step == 1 || axes[1].groups == 1);
        const double cost = estimate_cost(axes, plan->args->input1.shape, plan->backward);
        if (usable && cost < least) {
            least = cost;
            memcpy(plan->axes, axes, sizeof axes);
        }
    }
    plan->box_sum = needs_box_sum(plan->axes);
    return least;
}

static axis_part part_at(const axis_split *s, isize index) {
    const correlation_axis o = s->options;
    const isize phase = index % s->phases, group = index / s->phases % s->groups;
    const isize band = index / s->phases / s->groups;
    const isize taps = ceil_div(o.kernel - group, s->groups);
    const isize cells = ceil_div(s->patch - phase, s->phases);

    // A fine lattice runs to the end of the image, so that the gradients need no clearing.
    const isize tail = s->output_step - 1;
    const shifts a = {group * o.dilation - o.padding, s->spacing,
                      output_span(s) + (taps - 1) * s->tap_step + tail};
    range in_a = shifts_within(a, 0, s->size);
    in_a = clip_range(in_a.begin + band * s->band, in_a.begin + (band + 1) * s->band, in_a.end);
    const isize a_first = shift_at(a, in_a.begin);

    const shifts b = {a_first + (phase - (s->patch - 1) / 2) * o.patch_dilation + o.offset,
                      s->spacing, range_size(in_a) + (cells - 1) * s->shift_step};
    const range in_b = shifts_within(b, 0, s->size);
    return (axis_part){.a_first = a_first,
                       .a_count = range_size(in_a),
                       .b_first = range_size(in_b) ? shift_at(b, in_b.begin) : 0,
                       .b_count = range_size(in_b),
                       .first_cell = phase,
                       .cells = {-in_b.begin, s->shift_step, cells},
                       .taps = {-in_a.begin, s->tap_step, taps}};
}

static tensor input_view(const plan *plan, tensor t, range images, const axis_part parts[2],
                         bool second) {
    t = sliced(t, 0, images.begin, 1, range_size(images));
    for (int axis = 0; axis < 2; axis++) {
        const axis_part *part = &parts[axis];
        t = sliced(t, 2 + axis, second ? part->b_first : part->a_first, plan->axes[axis].spacing,
                   second ? part->b_count : part->a_count);
    }
    return t;
}

// A fine lattice can hold positions of input1 that no window reads.
static void mark_read(const axis_split *s, const axis_part *part, real *is_read) {
    zero_row(is_read, part->a_count);
    for (isize tap = 0; tap < part->taps.count; tap++) {
        const shifts positions = {shift_at(part->taps, tap), s->output_step, s->outputs};
        const range inside = shifts_within(positions, 0, part->a_count);
        for (isize i = inside.begin; i < inside.end; i++)
            is_read[shift_at(positions, i)] = 1;
    }
}

static void run_parcel(const plan *plan, range images, const axis_part parts[2]) {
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

    const box_sum sum = {.output = output,
                         .volume = v.volume,
                         .taps = {parts[0].taps, parts[1].taps},
                         .step = {plan->axes[0].output_step, plan->axes[1].output_step},
                         .workers = plan->workspace.workers,
                         .lines = plan->lines,
                         .totals = plan->line_totals,
                         .line_size = plan->line_size};
    if (plan->backward) {
        if (plan->box_sum)
            KERNEL(fill_volume_from_output)(&sum);
        for (int axis = 0; axis < 2 && plan->is_read[axis]; axis++) {
            mark_read(&plan->axes[axis], &parts[axis], plan->is_read[axis]);
            v.is_read[axis] = plan->is_read[axis];
        }
        const tensor grad_a = input_view(plan, args->grad1, images, parts, false);
        const tensor grad_b = input_view(plan, args->grad2, images, parts, true);
        KERNEL(volume_gradients)(&v, &grad_a, &grad_b, plan->accumulate, &plan->workspace);
    } else {
        KERNEL(fill_volume)(&v, &plan->workspace);
        if (plan->box_sum)
            KERNEL(add_windows_to_output)(&sum);
    }
}

static void clear(const tensor *t) {
    parallel_zero(t->data, t->shape[0] * t->stride[0] * (isize)sizeof(real));
}

// The output, or both gradients. One that is absent has no data.
static tensor result_at(const plan *plan, int index) {
    const correlation_args *args = plan->args;
    if (plan->backward)
        return index ? args->grad2 : args->grad1;
    return index ? (tensor){0} : args->output;
}

static void run_images(const plan *plan, range images) {
    long_sums results[2] = {0};
    for (int k = 0; k < 2; k++) {
        const tensor t = result_at(plan, k);
        if (plan->totals[k])
            results[k] = (long_sums){tensor_at(&t, images.begin, 0, 0, 0), plan->totals[k],
                                     range_size(images) * t.stride[0]};
    }
    isize parcels = 0;
    for (isize i = 0; i < count_parts(&plan->axes[0]); i++) {
        axis_part parts[2] = {part_at(&plan->axes[0], i)};
        for (isize j = 0; parts[0].a_count > 0 && j < count_parts(&plan->axes[1]); j++) {
            parts[1] = part_at(&plan->axes[1], j);
            if (parts[1].a_count <= 0)
                continue;
            run_parcel(plan, images, parts);
            parcels++;
            for (int k = 0; k < 2; k++)
                if (results[k].totals && parcels % LONG_SUM == 0)
                    carry(&results[k]);
        }
    }
    settle(&results[0]);
    settle(&results[1]);
}

static void run_parcels(const plan *plan) {
    if (plan->accumulate && plan->backward) {
        clear(&plan->args->grad1);
        clear(&plan->args->grad2);
    } else if (plan->accumulate) {
        clear(&plan->args->output);
    }
    const isize batch = plan->args->output.shape[0];
    for (isize n = 0; n < batch; n += plan->images)
        run_images(plan, clip_range(n, n + plan->images, batch));
}

// How many parcels may add to one element. Going forward, each phase has cells of its own. Going
// backward, each group has positions of its own in input1.
static double count_adding(const plan *plan) {
    const axis_split *y = &plan->axes[0], *x = &plan->axes[1];
    const double parts = plan->backward ? (double)y->phases * (double)x->phases
                                        : (double)y->groups * (double)x->groups;
    return parts * (double)y->bands;
}

// Chooses the bands and runs of images, and returns the shape of the largest parcel.
static cost_volume size_parcels(plan *plan) {
    const isize *input = plan->args->input1.shape;
    axis_split *y = &plan->axes[0], *x = &plan->axes[1];
    const shifts rows = {0, y->shift_step, ceil_div(y->patch, y->phases)};
    const shifts columns = {0, x->shift_step, ceil_div(x->patch, x->phases)};
    const isize height = y->band, width = x->band, halo = shift_at(rows, rows.count - 1);

    plan->images = input[0];
    if (plan->box_sum) {
        // Its buffer may be no larger than a band, or a quarter of the arrays of the call.
        const double row_bytes =
            (double)(rows.count * columns.count) * (double)width * sizeof(real);
        const double arrays = (double)(input[0] * y->patch * x->patch * y->outputs * x->outputs) +
                              2 * (double)(input[0] * input[1] * input[2] * input[3]);
        const double most_rows = fmax(arrays * sizeof(real) / 4, BAND_BYTES) / row_bytes;
        // Bands much shorter than the halo would spend their time packing it.
        const double wanted = fmin(fmax(BAND_BYTES / row_bytes, 4 * (double)halo), most_rows);
        y->bands = ceil_div(height, (isize)fmax(wanted, 1));
        y->band = ceil_div(height, y->bands);
        // Whole images for each thread, if there are enough: then each sums what it has filled.
        const double own_images = fmax(RUN_BYTES_PER_THREAD / row_bytes / (double)height, 1);
        const double images =
            fmin(floor(own_images) * parallel_most_workers(), most_rows / (double)height);
        plan->images = y->bands > 1 ? 1 : iclamp((isize)images, 1, input[0]);
    }
    return (cost_volume){.a.shape = {plan->images, input[1], y->band, width},
                         .b.shape = {plan->images, input[1], imin(y->band + halo, height), width},
                         .rows = rows,
                         .columns = columns};
}

// Whether the parcels write each element of the results exactly once.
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

static status correlate(const correlation_args *args, bool backward, scratch *memory) {
    const isize *input = args->input1.shape;
    if (input[1] * input[2] * input[3] == 0) { // only forward gets here: the gradients are empty
        clear(&args->output);
        return STATUS_OK;
    }
    plan plan = {args, backward};
    const double cost = choose_lattices(&plan);
    if (!backward && plan.box_sum && KERNEL(estimate_block_matching)(args) < cost)
        return KERNEL(match_blocks)(args, memory);
    const cost_volume largest = size_parcels(&plan);
    plan.accumulate = !writes_once(&plan);
    plan.workspace = backward ? KERNEL(reserve_volume_gradients)(&largest, memory)
                              : KERNEL(reserve_volume)(&largest, memory);
    if (plan.box_sum) {
        const isize *a = largest.a.shape, cells = largest.rows.count * largest.columns.count;
        plan.line_size = round_up(imax(a[3], args->output.shape[4]), CACHE_LINE);
        plan.buffer = scratch_take(memory, a[0] * a[2] * a[3], cells * (isize)sizeof(real));
        plan.lines = SCRATCH_ARRAY(memory, real, plan.line_size * plan.workspace.workers);
        plan.line_totals = SCRATCH_ARRAY(memory, double, plan.line_size *plan.workspace.workers);
    }
    for (int k = 0; k < 2 && plan.accumulate && count_adding(&plan) > LONG_SUM; k++)
        if (result_at(&plan, k).data)
            plan.totals[k] =
                SCRATCH_ARRAY(memory, double, plan.images *result_at(&plan, k).stride[0]);
    if (backward && plan.axes[0].output_step * plan.axes[1].output_step > 1)
        for (int axis = 0; axis < 2; axis++)
            plan.is_read[axis] = SCRATCH_ARRAY(memory, real, largest.a.shape[2 + axis]);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    run_parcels(&plan);
    return STATUS_OK;
}

status KERNEL(correlation_forward)(const correlation_args *args, scratch *memory) {
    return correlate(args, false, memory);
}

status KERNEL(correlation_backward)(const correlation_args *args, scratch *memory) {
    return correlate(args, true, memory);
}
