// Pools bins with vectors across a block of channels. A task is one RoI on one block, and the tasks
// of one block of one image are consecutive. A thread that meets them makes its own channels-last
// copy of that block, unless the RoIs are too few to repay it, or the input is so already.
#include "kernels/regions/bins.h"

#include "primitives/long_sum.h"
#include "runtime/parallel.h"

#include <math.h>

// The bins that are gathered before they are transposed into the output.
enum { BATCH = 64 };

// Some channels of one image.
typedef struct {
    const real *data;
    isize row_stride, column_stride, channel_stride, channels;
} source;

typedef struct {
    const roi_pool_args *args;
    bin_table table;
    isize blocks, copy_size;
    bool *repays_copy; // for each image
    real *copies;      // for each worker
    isize *copied;     // for each worker: which block of which image it holds
    real *partial;     // the offset's gradient, for each block
} read_job;

// With a `width` of 1, the vector may be ragged or strided. Otherwise they are whole and
// contiguous.
INLINE vec load_channels(const source *s, const real *pixel, int k, const int width) {
    return width > 1 ? vec_load(pixel + (isize)k * LANES)
                     : vec_load_first(pixel, s->channel_stride, s->channels);
}

INLINE void sum_bin(const source *s, const tap *rows, const tap *columns, bin b, vec *to,
                    const int width) {
    vec sums[BLOCK_VECTORS] = {0};
    for (isize i = b.rows.first; i < b.rows.first + b.rows.count; i++) {
        const real *row = s->data + rows[i].pixel * s->row_stride;
        for (isize j = b.columns.first; j < b.columns.first + b.columns.count; j++) {
            const real *pixel = row + columns[j].pixel * s->column_stride;
            const vec weight = vec_splat(rows[i].weight * columns[j].weight);
            UNROLL
            for (int k = 0; k < width; k++)
                sums[k] = vec_fma(weight, load_channels(s, pixel, k, width), sums[k]);
        }
    }
    UNROLL
    for (int k = 0; k < width; k++)
        to[k] = sums[k];
}

INLINE source from_channel(source s, isize first) {
    s.data += first * s.channel_stride;
    s.channels -= first;
    return s;
}

static void sum_short_bin(const source *s, const tap *rows, const tap *columns, bin b, vec *to) {
    if (s->channel_stride == 1 && s->channels == BLOCK) {
        sum_bin(s, rows, columns, b, to, BLOCK_VECTORS);
        return;
    }
    for (isize c = 0; c < s->channels; c += LANES) {
        const source part = from_channel(*s, c);
        sum_bin(&part, rows, columns, b, to + c / LANES, 1);
    }
}

// A piece of a row at a time.
static void sum_long_bin(const source *s, const tap *rows, const tap *columns, bin b, vec *to) {
    vec_wide totals[BLOCK_VECTORS] = {0};
    for (isize i = 0; i < b.rows.count; i++) {
        for (isize j = 0; j < b.columns.count; j += LONG_SUM) {
            const bin piece = {{b.rows.first + i, 1},
                               {b.columns.first + j, (int32_t)imin(b.columns.count - j, LONG_SUM)}};
            sum_short_bin(s, rows, columns, piece, to);
            for (isize k = 0; k * LANES < s->channels; k++)
                totals[k] += WIDENED(to[k]);
        }
    }
    for (isize k = 0; k * LANES < s->channels; k++)
        to[k] = NARROWED(totals[k]);
}

INLINE void sum_block(const source *s, const tap *rows, const tap *columns, bin b, vec *to) {
    if ((isize)b.rows.count * b.columns.count <= LONG_SUM)
        sum_short_bin(s, rows, columns, b, to);
    else
        sum_long_bin(s, rows, columns, b, to);
}

INLINE void read_sample(const source *s, const tap *y, const tap *x, const int taps, vec *values,
                        const int width) {
    UNROLL
    for (int k = 0; k < width; k++)
        values[k] = (vec){0};
    if (y->pixel < 0 || x->pixel < 0)
        return;
    UNROLL
    for (int t = 0; t < taps * taps; t++) {
        const tap row = y[t / taps], column = x[t % taps];
        const real *pixel = s->data + row.pixel * s->row_stride + column.pixel * s->column_stride;
        UNROLL
        for (int k = 0; k < width; k++)
            values[k] = taps == 1 ? load_channels(s, pixel, k, width)
                                  : vec_fma(vec_splat(row.weight * column.weight),
                                            load_channels(s, pixel, k, width), values[k]);
    }
}

// The first largest sample wins, and the first NaN beats all. `taps` make one sample on each axis.
INLINE void max_bin(const source *s, const tap *all, bin b, const int taps, vec *to, vec *which,
                    const int width) {
    vec best[BLOCK_VECTORS] = {0};
    vec_mask winner[BLOCK_VECTORS], number = {0};
    UNROLL
    for (int k = 0; k < width; k++)
        winner[k] = number - 1;
    for (isize i = 0; i + taps <= b.rows.count; i += taps) {
        for (isize j = 0; j + taps <= b.columns.count; j += taps, number += 1) {
            vec values[BLOCK_VECTORS];
            read_sample(s, all + b.rows.first + i, all + b.columns.first + j, taps, values, width);
            UNROLL
            for (int k = 0; k < width; k++) {
                const vec_mask wins = vec_beats(values[k], best[k]) | (number == 0);
                best[k] = vec_select(wins, values[k], best[k]);
                winner[k] = (vec_mask)vec_select(wins, (vec)number, (vec)winner[k]);
            }
        }
    }
    UNROLL
    for (int k = 0; k < width; k++) {
        to[k] = best[k];
        which[k] = (vec)winner[k];
    }
}

INLINE void max_block(const source *s, const tap *all, bin b, const int taps, vec *to, vec *which) {
    enum { WIDTH = 4 }; // each vector needs two registers
    for (isize c = 0; c < s->channels;) {
        const source part = from_channel(*s, c);
        const bool wide = part.channel_stride == 1 && part.channels >= (isize)WIDTH * LANES;
        if (wide)
            max_bin(&part, all, b, taps, to + c / LANES, which + c / LANES, WIDTH);
        else
            max_bin(&part, all, b, taps, to + c / LANES, which + c / LANES, 1);
        c += wide ? WIDTH * LANES : LANES;
    }
}

// A batch of the bins of one RoI, on one block.
typedef struct {
    source from;
    isize roi, channel;
    range bins;
    matrix output; // [bin][channel]
} batch;

static void store_winners(const tensor *argmax, const batch *t, vec (*which)[BLOCK_VECTORS]) {
    int32_t *to = (int32_t *)argmax->data + t->roi * argmax->stride[0] +
                  t->channel * argmax->stride[1] + t->bins.begin;
#if REAL_BITS == 32 // the copy only moves bits
    copy_matrix((matrix){(real *)to, argmax->stride[1], 1}, (matrix){(real *)which, 1, BLOCK},
                t->from.channels, range_size(t->bins));
#else
    for (isize c = 0; c < t->from.channels; c++)
        for (isize i = 0; i < range_size(t->bins); i++)
            to[c * argmax->stride[1] + i] = (int32_t)((vec_mask)which[i][c / LANES])[c % LANES];
#endif
}

static void pool_batch(const read_job *job, const batch *t) {
    const roi_pool_args *args = job->args;
    const tap *taps = job->table.taps;
    vec results[BATCH][BLOCK_VECTORS];
    vec which[BATCH][BLOCK_VECTORS]; // the bits of integers
    isize p = t->bins.begin / args->bins[1], q = t->bins.begin % args->bins[1];
    for (isize i = 0; i < range_size(t->bins); i++) {
        const bin b = bin_at(args, &job->table, t->roi, p, q);
        if (!is_maximum(args->kind))
            sum_block(&t->from, taps, taps, b, results[i]);
        else if (args->kind != POOL_PIXEL_MAX)
            max_block(&t->from, taps, b, 2, results[i], which[i]);
        else
            max_block(&t->from, taps, b, 1, results[i], which[i]);
        for (int k = 0; k < BLOCK_VECTORS && !(b.rows.is_finite && b.columns.is_finite); k++)
            results[i][k] = vec_splat(NAN);
        q = q + 1 < args->bins[1] ? q + 1 : 0;
        p += q == 0;
    }
    copy_matrix(transposed(t->output), (matrix){(real *)results, 1, BLOCK}, t->from.channels,
                range_size(t->bins));
    if (args->argmax.data)
        store_winners(&args->argmax, t, which);
}

static void find_slopes(const read_job *job, const batch *t) {
    const roi_pool_args *args = job->args;
    const bin_table *table = &job->table;
    const isize bins = args->output.shape[2], channels = t->from.channels;
    real *to = job->partial + (t->roi * job->blocks + t->channel / BLOCK) * 2 * bins;
    real upstream[BATCH][BLOCK];
    copy_matrix((matrix){upstream[0], BLOCK, 1}, t->output, range_size(t->bins), channels);
    for (isize i = t->bins.begin; i < t->bins.end; i++) {
        const bin b = bin_at(args, table, t->roi, i / args->bins[1], i % args->bins[1]);
        for (int axis = 0; axis < 2; axis++) {
            vec slopes[BLOCK_VECTORS], sum = {0};
            sum_block(&t->from, axis ? table->slopes : table->taps,
                      axis ? table->taps : table->slopes, b, slopes);
            for (isize c = 0; c < channels; c += LANES)
                sum = vec_fma(vec_load_first(upstream[i - t->bins.begin] + c, 1, channels - c),
                              slopes[c / LANES], sum);
            to[axis * bins + i] = b.rows.is_finite && b.columns.is_finite ? vec_sum(sum) : NAN;
        }
    }
}

static source source_of(const read_job *job, isize n, isize block, int worker) {
    const tensor *input = &job->args->input;
    const isize height = input->shape[2], width = input->shape[3];
    const source in_place = {tensor_at(input, n, block * BLOCK, 0, 0), input->stride[2],
                             input->stride[3], input->stride[1],
                             imin(BLOCK, input->shape[1] - block * BLOCK)};
    if (!job->repays_copy[n])
        return in_place;
    real *copy = job->copies + worker * job->copy_size;
    const isize channels = in_place.channels;
    for (isize y = 0; y < height && job->copied[worker] != n * job->blocks + block; y++)
        copy_matrix(
            (matrix){copy + y * width * channels, channels, 1},
            (matrix){tensor_at(input, n, block * BLOCK, y, 0), input->stride[3], input->stride[1]},
            width, channels);
    job->copied[worker] = n * job->blocks + block;
    return (source){copy, width * channels, channels, 1, channels};
}

static void run_tasks(const void *context, range tasks, int worker) {
    const read_job *job = context;
    const tensor *output = &job->args->output;
    const buckets *by_image = &job->table.by_image;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize n = job->table.images[by_image->items[task / job->blocks]];
        const isize first = by_image->starts[n], count = by_image->starts[n + 1] - first;
        const isize within = task - first * job->blocks, block = within / count;
        batch t = {source_of(job, n, block, worker), by_image->items[first + within % count],
                   block * BLOCK};
        for (isize i = 0; i < output->shape[2]; i += BATCH) {
            t.bins = clip_range(i, i + BATCH, output->shape[2]);
            t.output = (matrix){tensor_at(output, t.roi, t.channel, i, 0), output->stride[2],
                                output->stride[1]};
            (job->partial ? find_slopes : pool_batch)(job, &t);
        }
    }
}

static void add_blocks(const void *context, range rois, int worker) {
    const read_job *job = context;
    const isize size = 2 * job->args->output.shape[2];
    for (isize roi = rois.begin; roi < rois.end; roi++) {
        real *to = tensor_at(&job->args->grad_offset, roi, 0, 0, 0);
        zero_row(to, size);
        for (isize block = 0; block < job->blocks; block++)
            for (isize i = 0; i < size; i++)
                to[i] += job->partial[(roi * job->blocks + block) * size + i];
    }
}

// How many pixels the RoIs of an image read, roughly.
static double count_reads(const read_job *job, isize n) {
    const bin_table *table = &job->table;
    double reads = 0;
    for (isize i = table->by_image.starts[n]; i < table->by_image.starts[n + 1]; i++) {
        const bin b = bin_at(job->args, table, table->by_image.items[i], job->args->bins[0] / 2,
                             job->args->bins[1] / 2);
        reads += (double)job->args->output.shape[2] * (1 + (double)b.rows.count * b.columns.count);
    }
    return reads;
}

status KERNEL(read_bins)(const roi_pool_args *args, const bin_table *table, scratch *memory) {
    const isize *shape = args->input.shape, rois = args->rois.shape[0];
    const isize area = shape[2] * shape[3], results = rois * args->output.shape[2];
    read_job job = {args, *table, ceil_div(shape[1], BLOCK),
                    .repays_copy = SCRATCH_ARRAY(memory, bool, shape[0])};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    double all_reads = 0;
    for (isize n = 0; n < shape[0]; n++) {
        const double reads = count_reads(&job, n);
        all_reads += reads;
        job.repays_copy[n] = args->input.stride[1] != 1 && shape[1] > 2 && 2 * reads > (double)area;
        if (job.repays_copy[n])
            job.copy_size = area * imin(shape[1], BLOCK);
    }
    isize workers = parallel_workers(0.1 * all_reads * (double)(shape[1] + BLOCK));
    if (job.copy_size > 0) // the copies together are no larger than the input and the output
        workers = imin(workers, (shape[0] * area + results) * shape[1] / job.copy_size);
    job.copy_size = round_up(job.copy_size, CACHE_LINE);
    job.copies = SCRATCH_ARRAY(memory, real, workers * job.copy_size);
    job.copied = SCRATCH_ARRAY(memory, isize, workers);
    if (args->grad_offset.data)
        job.partial = SCRATCH_ARRAY(memory, real, 2 * results * job.blocks);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize worker = 0; worker < workers; worker++)
        job.copied[worker] = -1;
    parallel_for((int)workers, rois * job.blocks, run_tasks, &job);
    if (job.partial)
        parallel_for(parallel_workers((double)(results * job.blocks)), rois, add_blocks, &job);
    return STATUS_OK;
}
