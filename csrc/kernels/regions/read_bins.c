// Pools bins with vectors across a block of channels. A task is one RoI on one block. It gathers a
// batch of bins, and transposes that into the output.
#include "kernels/regions/bins.h"

#include "primitives/image/packed.h"
#include "primitives/long_sum.h"
#include "runtime/parallel.h"

typedef struct {
    const roi_pool_args *args;
    bin_table table;
    isize blocks;
    real *partial; // the offset's gradient, for each block
} read_job;

INLINE void sum_channels(const image_block *image, const tap *rows, const tap *columns, bin b,
                         vec *to, isize c, const int width) {
    vec sums[BLOCK_VECTORS] = {0};
    const tap *first = columns + b.columns.first;
    for (isize i = b.rows.first; i < b.rows.first + b.rows.count && b.columns.count; i++) {
        const isize row =
            pixel_offset(image, rows[i].pixel, first->pixel) - first->pixel * image->column_stride;
        for (const tap *column = first; column < first + b.columns.count; column++) {
            const real *pixel = image->data + (row + column->pixel * image->column_stride);
            const vec weight = vec_splat(rows[i].weight * column->weight);
            UNROLL
            for (isize k = 0; k < width; k++)
                sums[k] = vec_fma(weight,
                                  load_channels(pixel, c + k * LANES, image->channels,
                                                image->channel_stride, width),
                                  sums[k]);
        }
    }
    UNROLL
    for (int k = 0; k < width; k++)
        to[c / LANES + k] = sums[k];
}

static void sum_short_bin(const image_block *image, const tap *rows, const tap *columns, bin b,
                          vec *to) {
    FOR_CHANNELS(image->channels, image->channel_stride, BLOCK_VECTORS, sum_channels, image, rows,
                 columns, b, to);
}

// A piece of a row at a time.
static void sum_long_bin(const image_block *image, const tap *rows, const tap *columns, bin b,
                         vec *to) {
    vec_wide totals[BLOCK_VECTORS] = {0};
    for (isize i = 0; i < b.rows.count; i++) {
        for (isize j = 0; j < b.columns.count; j += LONG_SUM) {
            const bin piece = {{b.rows.first + i, 1},
                               {b.columns.first + j, (int32_t)imin(b.columns.count - j, LONG_SUM)}};
            sum_short_bin(image, rows, columns, piece, to);
            for (isize k = 0; k * LANES < image->channels; k++)
                totals[k] += WIDENED(to[k]);
        }
    }
    for (isize k = 0; k * LANES < image->channels; k++)
        to[k] = NARROWED(totals[k]);
}

INLINE bool is_long(bin b) {
    return (isize)b.rows.count * b.columns.count > LONG_SUM;
}

INLINE void sum_bin(const image_block *image, const tap *rows, const tap *columns, bin b, vec *to) {
    if (!is_long(b))
        sum_short_bin(image, rows, columns, b, to);
    else
        sum_long_bin(image, rows, columns, b, to);
}

INLINE void read_sample(const image_block *image, const tap *y, const tap *x, const int taps,
                        vec *values, isize c, const int width) {
    UNROLL
    for (int k = 0; k < width; k++)
        values[k] = (vec){0};
    if (y->pixel < 0 || x->pixel < 0)
        return;
    UNROLL
    for (int t = 0; t < taps * taps; t++) {
        const tap row = y[t / taps], column = x[t % taps];
        const real *pixel =
            pixel_at(image, row.pixel, x->pixel) + (column.pixel - x->pixel) * image->column_stride;
        UNROLL
        for (isize k = 0; k < width; k++) {
            const vec value =
                load_channels(pixel, c + k * LANES, image->channels, image->channel_stride, width);
            values[k] = taps == 1
                            ? value
                            : vec_fma(vec_splat(row.weight * column.weight), value, values[k]);
        }
    }
}

// The first largest sample wins, and the first NaN beats all. `taps` make one sample on each axis.
INLINE void max_channels(const image_block *image, const tap *all, bin b, const int taps, vec *to,
                         vec *which, isize c, const int width) {
    vec best[BLOCK_VECTORS] = {0};
    vec_mask winner[BLOCK_VECTORS], number = {0};
    UNROLL
    for (int k = 0; k < width; k++)
        winner[k] = number - 1;
    for (isize i = 0; i + taps <= b.rows.count; i += taps) {
        for (isize j = 0; j + taps <= b.columns.count; j += taps, number += 1) {
            vec values[BLOCK_VECTORS];
            read_sample(image, all + b.rows.first + i, all + b.columns.first + j, taps, values, c,
                        width);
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
        to[c / LANES + k] = best[k];
        which[c / LANES + k] = (vec)winner[k];
    }
}

INLINE void max_bin(const image_block *image, const tap *all, bin b, const int taps, vec *to,
                    vec *which) {
    enum { WIDTH = BLOCK_VECTORS / 2 }; // each vector needs two registers
    FOR_CHANNELS(image->channels, image->channel_stride, WIDTH, max_channels, image, all, b, taps,
                 to, which);
}

// Some bins of one RoI, on one block.
typedef struct {
    image_block from;
    isize roi, block, channel;
    range bins;
    matrix output; // [bin][channel]
} batch;

static void store_winners(const tensor *argmax, const batch *t, result_batch which) {
    int32_t *to = (int32_t *)argmax->data + t->roi * argmax->stride[0] +
                  t->channel * argmax->stride[1] + t->bins.begin;
#if REAL_BITS == 32 // the copy only moves bits
    store_results((matrix){(real *)to, 1, argmax->stride[1]}, which, range_size(t->bins),
                  t->from.channels);
#else
    for (isize c = 0; c < t->from.channels; c++)
        for (isize i = 0; i < range_size(t->bins); i++)
            to[c * argmax->stride[1] + i] = (int32_t)((vec_mask)which[i][c / LANES])[c % LANES];
#endif
}

INLINE void fill_without_winner(vec *result, vec *which) {
    fill_with_nan(result);
    memset(which, -1, BLOCK_VECTORS * sizeof *which);
}

INLINE void pool_bins(const read_job *job, const batch *t, const image_block image,
                      result_batch results, result_batch which) {
    const roi_pool_args *args = job->args;
    const tap *taps = job->table.taps;
    const pool_kind kind = args->kind;
    bin_walk walk = walk_from(args, &job->table, t->roi, t->bins.begin);
    for (isize i = 0; i < range_size(t->bins); i++) {
        const bin b = take_bin(&walk);
        if (!(b.rows.is_finite && b.columns.is_finite))
            fill_without_winner(results[i], which[i]);
        else if (kind == POOL_PIXEL_MAX)
            max_bin(&image, taps, b, 1, results[i], which[i]);
        else if (is_maximum(kind))
            max_bin(&image, taps, b, 2, results[i], which[i]);
        else if (is_long(b))
            sum_long_bin(&t->from, taps, taps, b, results[i]);
        else
            FOR_CHANNELS(image.channels, image.channel_stride, BLOCK_VECTORS, sum_channels, &image,
                         taps, taps, b, results[i]);
    }
}

static void pool_batch(const read_job *job, const batch *t) {
    result_batch results, which; // the second holds the bits of integers
    const image_block *from = &t->from;
    // Inlined apart for the usual block, whose strides are then constants.
    if (from->channels == BLOCK && from->channel_stride == 1 && from->column_stride == BLOCK &&
        !from->tiles)
        pool_bins(job, t, (image_block){from->data, BLOCK, 1, from->row_stride, BLOCK}, results,
                  which);
    else
        pool_bins(job, t, *from, results, which);
    store_results(t->output, results, range_size(t->bins), from->channels);
    if (job->args->argmax.data)
        store_winners(&job->args->argmax, t, which);
}

// The rows of the offset's gradient are x and then y, for each thing that moves the bins.
static void find_slopes(const read_job *job, const batch *t) {
    const roi_pool_args *args = job->args;
    const bin_table *table = &job->table;
    const isize bins = args->output.shape[2], rows = args->grad_offset.shape[1];
    real *to = job->partial + (t->roi * job->blocks + t->block) * rows * bins;
    result_batch upstream;
    load_results(upstream, t->output, range_size(t->bins), t->from.channels);
    bin_walk walk = walk_from(args, table, t->roi, t->bins.begin);
    for (isize i = t->bins.begin; i < t->bins.end; i++) {
        const bin b = take_bin(&walk);
        for (isize row = 0; row < rows; row++) {
            const tap *moved = table->slopes[row / 2];
            vec slopes[BLOCK_VECTORS], sum = {0};
            sum_bin(&t->from, row % 2 ? moved : table->taps, row % 2 ? table->taps : moved, b,
                    slopes);
            for (isize k = 0; k * LANES < t->from.channels; k++)
                sum = vec_fma(upstream[i - t->bins.begin][k], slopes[k], sum);
            to[row * bins + i] = b.rows.is_finite && b.columns.is_finite ? vec_sum(sum) : NAN;
        }
    }
}

static void read_rois(const void *context, const block_task *task, int worker) {
    const read_job *job = context;
    const tensor *output = &job->args->output;
    batch t = {task->pixels, .block = task->block, .channel = task->channels.begin};
    for (isize item = task->items.begin; item < task->items.end; item++) {
        t.roi = job->table.order.rois[item];
        for (isize first = 0; first < output->shape[2]; first += BATCH) {
            t.bins = clip_range(first, first + BATCH, output->shape[2]);
            t.output = results_at(output, t.roi, t.channel, first);
            (job->partial ? find_slopes : pool_batch)(job, &t);
        }
    }
}

static void add_blocks(const void *context, range rois, int worker) {
    const read_job *job = context;
    const isize size = job->args->grad_offset.stride[0];
    for (isize roi = rois.begin; roi < rois.end; roi++) {
        real *to = tensor_at(&job->args->grad_offset, roi, 0, 0, 0);
        zero_row(to, size);
        for (isize block = 0; block < job->blocks; block++)
            for (isize i = 0; i < size; i++)
                to[i] += job->partial[(roi * job->blocks + block) * size + i];
    }
}

status KERNEL(read_bins)(const roi_pool_args *args, const bin_table *table, scratch *memory) {
    const image_items *items = &table->order.items;
    const isize channels = args->input.shape[1],
                slopes = items->count * args->grad_offset.stride[0];
    packed_image image =
        KERNEL(plan_if_it_pays)(&args->input, blocks_of(channels, BLOCK, false), items, memory);
    read_job job = {args, *table, image.blocks};
    if (args->grad_offset.data)
        job.partial = SCRATCH_ARRAY(memory, real, slopes * job.blocks);
    const double reads = all_touches(items) + 4 * (double)(items->count * args->output.shape[2]);
    const int workers = parallel_workers(0.2 * reads * (double)(channels + BLOCK));
    const status result =
        KERNEL(read_blocks)(&image, items->starts, workers, read_rois, &job, memory);
    if (result == STATUS_OK && job.partial)
        parallel_for(parallel_workers((double)(slopes * job.blocks)), items->count, add_blocks,
                     &job);
    return result;
}
