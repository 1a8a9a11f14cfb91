// A task is a chunk of positions in one group. For each strip it samples [position][tap, channel],
// and multiplies that by the packed weights into [position][output], which it transposes at the
// end.
#include "kernels/convolution/deform_conv.h"

#include "kernels/convolution/columns.h"
#include "primitives/buckets.h"
#include "runtime/parallel.h"

enum { CHUNK = 96 };

typedef struct {
    convolution conv;
    isize chunk_size, chunks; // for each image
    isize padded_outputs, column_stride;
    real *weights; // for each strip: [panel][tap, channel][PANEL outputs]
    real *buffers; // for each worker: the samples, and then the sums
    buckets active;
} forward_job;

INLINE panels weights_of(const forward_job *job, range strip) {
    return (panels){job->weights + strip.begin * job->conv.taps * job->padded_outputs, PANEL,
                    range_size(strip) * job->conv.taps * PANEL};
}

static void pack_weights(const void *context, range tasks, int worker) {
    const forward_job *job = context;
    const convolution *conv = &job->conv;
    const tensor *weight = &conv->args->weight;
    const isize per_group = job->padded_outputs / PANEL;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize group = task / per_group, panel = task % per_group;
        const isize first = group * conv->group_inputs;
        const isize outputs = imin(PANEL, conv->group_outputs - panel * PANEL);
        for (range strip = {.end = first}; strip.end < first + conv->group_inputs;) {
            strip = strip_from(conv, strip.end);
            const panels all = weights_of(job, strip);
            real *to = (real *)all.data + panel * all.panel_stride;
            if (outputs < PANEL)
                zero_row(to, all.panel_stride);
            for (isize tap = 0; tap < conv->taps; tap++)
                copy_matrix((matrix){to + tap * range_size(strip) * PANEL, PANEL, 1},
                            (matrix){tensor_at(weight, group * conv->group_outputs + panel * PANEL,
                                               strip.begin - first, tap, 0),
                                     weight->stride[1], weight->stride[0]},
                            range_size(strip), outputs);
        }
    }
}

static void start_from_bias(const forward_job *job, isize group, isize count, matrix sums) {
    const tensor *bias = &job->conv.args->bias;
    zero_row(sums.data, job->padded_outputs);
    for (isize o = 0; o < job->conv.group_outputs && bias->data; o++)
        sums.data[o] = *tensor_at(bias, group * job->conv.group_outputs + o, 0, 0, 0);
    for (isize i = 1; i < count; i++)
        copy_row(matrix_at(sums, i, 0), sums.data, job->padded_outputs);
}

static void convolve_chunk(const forward_job *job, chunk *c, isize group, const isize *listed,
                           real *buffer) {
    const convolution *conv = &job->conv;
    const tensor *output = &conv->args->output;
    const matrix columns = {buffer, job->column_stride, 1};
    const matrix sums = {buffer + job->chunk_size * job->column_stride, job->padded_outputs, 1};
    KERNEL(place_chunk)(conv, listed, c);
    start_from_bias(job, group, c->count, sums);
    const isize first = group * conv->group_inputs;
    for (range strip = {.end = first}; strip.end < first + conv->group_inputs;) {
        strip = strip_from(conv, strip.end);
        KERNEL(sample_columns)(conv, c, strip, (range){0, conv->taps}, columns);
        KERNEL(multiply)(&(product){columns, weights_of(job, strip), sums, c->count,
                                    conv->group_outputs, conv->taps * range_size(strip), true});
    }
    const matrix planes = {tensor_at(output, c->n, group * conv->group_outputs, 0, 0),
                           output->stride[1], 1};
    if (!listed)
        copy_matrix(matrix_from(planes, 0, c->first), transposed(sums), conv->group_outputs,
                    c->count);
    for (isize o = 0; listed && o < conv->group_outputs; o++)
        for (isize i = 0; i < c->count; i++)
            *matrix_at(planes, o, listed[i] - c->n * conv->positions) = *matrix_at(sums, i, o);
}

static void convolve_chunks(const void *context, range tasks, int worker) {
    const forward_job *job = context;
    const isize groups = job->conv.args->groups, *starts = job->active.starts;
    real *buffer =
        job->buffers + worker * job->chunk_size * (job->column_stride + job->padded_outputs);
    for (isize task = tasks.begin; task < tasks.end; task++) {
        chunk c = {task / groups / job->chunks, task / groups % job->chunks * job->chunk_size};
        const isize positions = starts ? starts[c.n + 1] - starts[c.n] : job->conv.positions;
        c.count = imin(job->chunk_size, positions - c.first);
        if (c.count > 0)
            convolve_chunk(job, &c, task % groups,
                           starts ? job->active.items + starts[c.n] + c.first : NULL, buffer);
    }
}

// Returns the most that any image has.
static isize list_active(forward_job *job, isize *keys) {
    const tensor *active = &job->conv.args->active;
    isize most = 0;
    for (isize n = 0; n < active->shape[0]; n++) {
        const unsigned char *flags = (const unsigned char *)active->data + n * active->stride[0];
        for (isize i = 0; i < active->shape[1]; i++)
            keys[n * active->shape[1] + i] = flags[i * active->stride[1]] ? n : -1;
    }
    fill_buckets(&job->active, keys);
    for (isize n = 0; n < active->shape[0]; n++)
        most = imax(most, job->active.starts[n + 1] - job->active.starts[n]);
    return most;
}

status KERNEL(deform_conv_forward)(const deform_conv_args *args, scratch *memory) {
    const isize images = args->input.shape[0], channels = args->input.shape[1];
    forward_job job = {KERNEL(describe_convolution)(args)};
    convolution *conv = &job.conv;
    isize positions = conv->positions;
    if (args->active.data) {
        job.active = reserve_buckets(images * positions, images, memory);
        isize *keys = SCRATCH_ARRAY(memory, isize, images * positions);
        if (memory->exhausted)
            return STATUS_NO_MEMORY;
        positions = list_active(&job, keys);
    }
    job.padded_outputs = round_up(conv->group_outputs, PANEL);
    job.column_stride = spread_row(conv->taps * imin(conv->group_inputs, STRIP));
    const double weights = (double)(channels * conv->taps) * (double)job.padded_outputs;
    const int workers = parallel_workers(0.03 * weights * (double)(images * positions));
    // Equal chunks, as many as the workers can share evenly.
    job.chunks = round_up(ceil_div(positions + 1, CHUNK), ceil_div(workers, images * args->groups));
    job.chunk_size = round_up(ceil_div(positions + 1, job.chunks), TILE_ROWS);

    conv->packed = SCRATCH_ARRAY(memory, real, images * channels * conv->area);
    job.weights =
        scratch_take(memory, channels * conv->taps, job.padded_outputs * (isize)sizeof(real));
    job.buffers = scratch_take(memory, job.column_stride + job.padded_outputs,
                               workers * job.chunk_size * (isize)sizeof(real));
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    if (args->active.data)
        parallel_zero(args->output.data, images * args->output.stride[0] * (isize)sizeof(real));
    KERNEL(pack_strips)(conv);
    parallel_for(parallel_workers(weights), args->groups * job.padded_outputs / PANEL, pack_weights,
                 &job);
    parallel_for(workers, images * job.chunks * args->groups, convolve_chunks, &job);
    return STATUS_OK;
}
