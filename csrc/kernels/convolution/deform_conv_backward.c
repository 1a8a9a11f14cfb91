// Two passes, in each of which a task owns a bundle of strips, so that nothing is summed across
// threads in an order that could vary.
//
// - The weights' gradient is [output][position] times the samples, summed over chunks and images.
// - The samples' gradient is [position][output] times the weights. It is spread over the strip's
//   pixels, and its products with them give the bundle's share of the offset's and mask's
//   gradients.
#include "kernels/convolution/deform_conv.h"

#include "kernels/convolution/columns.h"
#include "runtime/parallel.h"

enum { CHUNK = 96, SLOPES = 3 }; // by y, by x and by the mask

typedef struct {
    convolution conv;
    isize bundle_size, bundles_per_group, bundles;
    isize row_size; // of the samples, the weights and their gradients: [tap, channel]
    isize chunk_size, buffer_size, tap_parts;
    real *buffers; // for each worker
    real *shares;  // [image][bundle][tap][SLOPES][position]
} backward_job;

static range bundle_at(const backward_job *job, isize index) {
    const isize group = index / job->bundles_per_group, size = job->conv.deform_inputs;
    const isize first = index % job->bundles_per_group * job->bundle_size;
    return (range){group * size + first, group * size + imin(first + job->bundle_size, size)};
}

// The output's gradient in the strip's group, as [output][position].
static matrix upstream_of(const convolution *conv, const chunk *c, range strip) {
    const tensor *grad = &conv->args->output;
    const isize first = strip.begin / conv->group_inputs * conv->group_outputs;
    return (matrix){tensor_at(grad, c->n, first, c->first, 0), grad->stride[1], grad->stride[2]};
}

// The strip's part of one filter, as [tap][channel].
static matrix filter_of(const convolution *conv, const tensor *weight, range strip, isize output) {
    const isize first = strip.begin / conv->group_inputs * conv->group_outputs;
    return (matrix){tensor_at(weight, first + output, strip.begin % conv->group_inputs, 0, 0),
                    weight->stride[2], weight->stride[1]};
}

static bool next_chunk(const backward_job *job, chunk *c) {
    c->first += c->count;
    c->count = imin(job->chunk_size, job->conv.positions - c->first);
    KERNEL(place_chunk)(&job->conv, NULL, c);
    return c->count > 0;
}

// The three matrices of a product. Each of their rows belongs to a position or to an output.
typedef struct {
    matrix by_position, by_output;
    real *upstream, *rest;
} workspace;

static workspace workspace_of(const backward_job *job, int worker) {
    real *by_position = job->buffers + worker * job->buffer_size;
    real *by_output = by_position + job->chunk_size * job->row_size;
    real *rest = by_output + job->conv.group_outputs * job->row_size;
    zero_row(by_position, rest - by_position); // the panels' padding is multiplied too
    return (workspace){{by_position, job->row_size, 1},
                       {by_output, job->row_size, 1},
                       rest,
                       rest + round_up(job->chunk_size * job->conv.group_outputs, CACHE_LINE)};
}

static void find_weight_gradient(const backward_job *job, range strip, range taps, workspace w) {
    const convolution *conv = &job->conv;
    const isize outputs = conv->group_outputs, channels = range_size(strip);
    for (isize n = 0; n < conv->args->input.shape[0]; n++) {
        for (chunk c = {n}; next_chunk(job, &c);) {
            const matrix upstream = {w.upstream, c.count, 1};
            copy_matrix(upstream, upstream_of(conv, &c, strip), outputs, c.count);
            KERNEL(sample_columns)(conv, &c, strip, taps, w.by_position);
            KERNEL(multiply)(&(product){upstream,
                                        {w.by_position.data, job->row_size, PANEL},
                                        w.by_output,
                                        outputs,
                                        range_size(taps) * channels,
                                        c.count,
                                        true});
        }
    }
    for (isize o = 0; o < outputs; o++)
        copy_matrix(matrix_from(filter_of(conv, &conv->args->grad_weight, strip, o), taps.begin, 0),
                    (matrix){matrix_at(w.by_output, o, 0), channels, 1}, range_size(taps),
                    channels);
}

static void visit_weights(const void *context, range tasks, int worker) {
    const backward_job *job = context;
    const isize taps = job->conv.taps, parts = job->tap_parts;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const range bundle = bundle_at(job, task / parts);
        const range own = {task % parts * taps / parts, (task % parts + 1) * taps / parts};
        for (range strip = {.end = bundle.begin}; strip.end < bundle.end;) {
            strip = strip_from(&job->conv, strip.end);
            find_weight_gradient(job, strip, own, workspace_of(job, worker));
        }
    }
}

// `share` is NULL if only the input's gradient is needed.
static void visit_samples(const convolution *conv, const chunk *c, range strip, matrix grads,
                          pixel_list sums, real *share) {
    const pixel_list image = share ? KERNEL(packed_strip)(conv, c->n, strip) : (pixel_list){0};
    for (isize i = 0; i < c->count; i += LANES) {
        const isize count = imin(LANES, c->count - i);
        for (isize tap = 0; tap < conv->taps; tap++) {
            const matrix own = matrix_from(grads, i, tap * range_size(strip));
            quads q;
            KERNEL(locate_tap)(conv, c, strip, tap, i, &q);
            for (isize lane = 0; lane < count && conv->args->grad_input.data; lane++)
                spread_quad(&sums, &q, lane, matrix_at(own, lane, 0));
            if (!share)
                continue;
            real dots[QUAD][LANES] = {0};
            for (isize lane = 0; lane < count; lane++)
                dot_quad(&image, &q, lane, matrix_at(own, lane, 0), dots);
            const quad_slopes found = slopes_from_dots(&q, dots);
            const vec slopes[SLOPES] = {found.by_y, found.by_x, found.by_scale};
            for (int k = 0; k < SLOPES; k++) {
                real *to = share + (tap * SLOPES + k) * conv->positions + c->first + i;
                vec_store_first(to, 1, count, vec_load_first(to, 1, count) + slopes[k]);
            }
        }
    }
}

static void find_data_gradients(const backward_job *job, isize n, range strip, real *share,
                                workspace w) {
    const convolution *conv = &job->conv;
    const tensor *grad_input = &conv->args->grad_input;
    const isize outputs = conv->group_outputs, channels = range_size(strip);
    for (isize o = 0; o < outputs; o++)
        copy_matrix((matrix){matrix_at(w.by_output, o, 0), channels, 1},
                    filter_of(conv, &conv->args->weight, strip, o), conv->taps, channels);
    const pixel_list sums = {w.rest + STRIP, w.rest, channels, channels};
    if (grad_input->data)
        zero_row(w.rest, STRIP + conv->area * channels);
    for (chunk c = {n}; next_chunk(job, &c);) {
        const matrix upstream = {w.upstream, outputs, 1};
        copy_matrix(upstream, transposed(upstream_of(conv, &c, strip)), c.count, outputs);
        KERNEL(multiply)(&(product){upstream,
                                    {w.by_output.data, job->row_size, PANEL},
                                    w.by_position,
                                    c.count,
                                    conv->taps * channels,
                                    outputs});
        visit_samples(conv, &c, strip, w.by_position, sums, share);
    }
    if (grad_input->data)
        copy_matrix((matrix){tensor_at(grad_input, n, strip.begin, 0, 0), conv->area, 1},
                    (matrix){sums.data, 1, channels}, channels, conv->area);
}

static void visit_data(const void *context, range tasks, int worker) {
    const backward_job *job = context;
    const isize share_size = job->conv.taps * SLOPES * job->conv.positions;
    const workspace w = workspace_of(job, worker);
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const range bundle = bundle_at(job, task % job->bundles);
        real *share = job->shares ? job->shares + task * share_size : NULL;
        zero_row(share, share ? share_size : 0);
        for (range strip = {.end = bundle.begin}; strip.end < bundle.end;) {
            strip = strip_from(&job->conv, strip.end);
            find_data_gradients(job, task / job->bundles, strip, share, w);
        }
    }
}

// A row is one slope of one tap, in one deformable group of one image.
static void add_shares(const void *context, range rows, int worker) {
    const backward_job *job = context;
    const deform_conv_args *args = job->conv.args;
    const isize positions = job->conv.positions, per_bundle = job->conv.taps * SLOPES;
    for (isize row = rows.begin; row < rows.end; row++) {
        const isize tap = row / SLOPES, slope = row % SLOPES;
        real *to = slope < 2 ? args->grad_offset.data : args->grad_mask.data;
        if (!to)
            continue;
        to += (slope < 2 ? 2 * tap + slope : tap) * positions;
        zero_row(to, positions);
        for (isize i = 0; i < job->bundles_per_group; i++) {
            const isize bundle = row / per_bundle * job->bundles_per_group + i;
            const real *from = job->shares + (bundle * per_bundle + row % per_bundle) * positions;
            for (isize position = 0; position < positions; position++)
                to[position] += from[position];
        }
    }
}

// Returns how many workers have a buffer.
static int reserve_buffers(backward_job *job, isize tasks, isize chunk_size, isize rest,
                           scratch *memory) {
    const convolution *conv = &job->conv;
    const double products = (double)(conv->args->input.shape[0] * conv->positions) *
                            (double)(conv->args->input.shape[1] * conv->taps) *
                            (double)(conv->group_outputs + PANEL);
    const int workers = (int)imin(parallel_workers(0.03 * products), tasks);
    job->chunk_size = imin(chunk_size, conv->positions);
    job->buffer_size = round_up((job->chunk_size + conv->group_outputs) * job->row_size +
                                    job->chunk_size * conv->group_outputs + CACHE_LINE + rest,
                                CACHE_LINE);
    job->buffers = scratch_take(memory, job->buffer_size, workers * (isize)sizeof(real));
    return workers;
}

status KERNEL(deform_conv_backward)(const deform_conv_args *args, scratch *memory) {
    const isize images = args->input.shape[0], channels = args->input.shape[1];
    const bool for_points = args->grad_offset.data || args->grad_mask.data;
    backward_job job = {KERNEL(describe_convolution)(args)};
    convolution *conv = &job.conv;
    job.bundle_size =
        round_up(conv->taps * SLOPES, STRIP); // so the shares are about the input's size
    job.bundles_per_group = ceil_div(conv->deform_inputs, job.bundle_size);
    job.bundles = job.bundles_per_group * args->deform_groups;
    job.row_size = spread_row(conv->taps * imin(conv->group_inputs, STRIP));
    if (for_points || args->grad_weight.data) {
        conv->packed = SCRATCH_ARRAY(memory, real, images * channels * conv->area);
        if (memory->exhausted)
            return STATUS_NO_MEMORY;
        KERNEL(pack_strips)(conv);
    }

    const void *mark = scratch_mark(memory);
    if (args->grad_weight.data && job.bundles > 0) {
        job.tap_parts = imin(ceil_div(parallel_most_workers(), job.bundles), conv->taps);
        const isize tasks = job.bundles * job.tap_parts;
        const int workers = reserve_buffers(&job, tasks, MOST_CHUNK, 0, memory);
        if (memory->exhausted)
            return STATUS_NO_MEMORY;
        parallel_for(workers, tasks, visit_weights, &job);
    }
    scratch_rewind(memory, mark, NULL);
    if (!for_points && !args->grad_input.data)
        return STATUS_OK;

    const isize tasks = images * job.bundles, rows = conv->taps * SLOPES;
    const isize sums = STRIP + conv->area * imin(conv->group_inputs, STRIP);
    const int workers =
        reserve_buffers(&job, tasks, CHUNK, args->grad_input.data ? sums : 0, memory);
    if (for_points)
        job.shares = scratch_take(memory, tasks * conv->positions, rows * (isize)sizeof(real));
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, tasks, visit_data, &job);
    if (for_points)
        parallel_for(workers, images * args->deform_groups * rows, add_shares, &job);
    return STATUS_OK;
}
