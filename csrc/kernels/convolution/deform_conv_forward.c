// A task is a chunk of positions in one group. For each piece it samples [position][tap, channel],
// and multiplies that by the packed weights into [position][output], which it transposes at the
// end.
#include "kernels/convolution/deform_conv.h"

#include "kernels/convolution/active.h"
#include "kernels/convolution/columns.h"
#include "runtime/parallel.h"

typedef struct {
    convolution conv;
    isize chunk_size, chunks; // for each image
    isize padded_outputs;
    real *weights; // for each piece: [panel][tap, channel][PANEL outputs]
    real *buffers; // for each worker: the samples, and then the sums
    active_positions active;
} forward_job;

INLINE panels weights_of(const forward_job *job, const piece *p) {
    return packed_panels(job->weights + p->channels.begin * job->conv.taps * job->padded_outputs,
                         range_size(p->channels) * job->conv.taps * PANEL);
}

// A task is one panel of one piece.
static void pack_weights(const void *context, range tasks, int worker) {
    const forward_job *job = context;
    const convolution *conv = &job->conv;
    const tensor *weight = &conv->args->weight;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const piece *p = &conv->pieces[task % conv->piece_count];
        const isize panel = task / conv->piece_count, channels = range_size(p->channels);
        const panels all = weights_of(job, p);
        const matrix filter = filter_of(conv, weight, p, panel * PANEL);
        for (isize tap = 0; tap < conv->taps; tap++)
            KERNEL(pack_panels)(
                (real *)all.data + panel * all.panel_stride + tap * channels * PANEL,
                all.panel_stride,
                (matrix){matrix_at(filter, tap, 0), weight->stride[1], weight->stride[0]}, channels,
                imin(PANEL, conv->group_outputs - panel * PANEL));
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
    const matrix columns = {buffer, conv->row_size, 1};
    const matrix sums = {buffer + job->chunk_size * conv->row_size, job->padded_outputs, 1};
    KERNEL(place_chunk)(conv, listed, c);
    start_from_bias(job, group, c->count, sums);
    for (isize i = conv->group_starts[group]; i < conv->group_starts[group + 1]; i++) {
        const piece *p = &conv->pieces[i];
        KERNEL(sample_columns)(conv, c, p, (range){0, conv->taps}, columns);
        KERNEL(multiply)(&(product){.left = columns,
                                    .right = weights_of(job, p),
                                    .result = sums,
                                    .rows = c->count,
                                    .columns = conv->group_outputs,
                                    .inner = conv->taps * range_size(p->channels),
                                    .adds = true,
                                    .trims = true});
    }
    const matrix planes = {tensor_at(output, c->n, group * conv->group_outputs, 0, 0),
                           output->stride[1], 1};
    if (!listed)
        copy_matrix(matrix_from(planes, 0, c->first), transposed(sums), conv->group_outputs,
                    c->count);
    for (isize o = 0; listed && o < conv->group_outputs; o++)
        for (isize i = 0; i < c->count; i++)
            *matrix_at(planes, o, listed[i]) = *matrix_at(sums, i, o);
}

// Tasks are numbered as [n][group][chunk], so that a group's pixels stay in the cache.
static void convolve_chunks(const void *context, range tasks, int worker) {
    const forward_job *job = context;
    const isize groups = job->conv.args->groups, *starts = job->active.starts;
    real *buffer =
        job->buffers + worker * job->chunk_size * (job->conv.row_size + job->padded_outputs);
    for (isize task = tasks.begin; task < tasks.end; task++) {
        chunk c = {task / job->chunks / groups, task % job->chunks * job->chunk_size};
        const isize positions = starts ? starts[c.n + 1] - starts[c.n] : job->conv.positions;
        c.count = imin(job->chunk_size, positions - c.first);
        if (c.count > 0)
            convolve_chunk(job, &c, task / job->chunks % groups,
                           starts ? job->active.positions + starts[c.n] + c.first : NULL, buffer);
    }
}

status KERNEL(deform_conv_forward)(const deform_conv_args *args, scratch *memory) {
    forward_job job = {KERNEL(describe_convolution)(args, memory)};
    convolution *conv = &job.conv;
    if (args->active.data)
        job.active = KERNEL(list_active)(args, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const isize images = conv->images, channels = args->input.shape[1];
    const isize positions = args->active.data ? job.active.most : conv->positions;
    job.padded_outputs = round_up(conv->group_outputs, PANEL);
    const double weights = (double)(channels * conv->taps) * (double)job.padded_outputs;
    const int workers = parallel_workers(0.03 * weights * (double)(images * positions));
    // Equal chunks, as many as the workers can share evenly.
    job.chunks = round_up(ceil_div(positions + 1, CHUNK), ceil_div(workers, images * args->groups));
    job.chunk_size = round_up(ceil_div(positions + 1, job.chunks), TILE_ROWS);

    job.weights =
        scratch_take(memory, channels * conv->taps, job.padded_outputs * (isize)sizeof(real));
    job.buffers = scratch_take(memory, conv->row_size + job.padded_outputs,
                               workers * job.chunk_size * (isize)sizeof(real));
    conv->image =
        KERNEL(plan_image)(&args->input, conv->cut, job.active.reads, job.active.count, memory);
    KERNEL(pack_image)(&conv->image, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    if (args->active.data)
        parallel_zero(args->output.data, images * args->output.stride[0] * (isize)sizeof(real));
    parallel_for(parallel_workers(weights), conv->piece_count * job.padded_outputs / PANEL,
                 pack_weights, &job);
    parallel_for(workers, images * job.chunks * args->groups, convolve_chunks, &job);
    return STATUS_OK;
}
