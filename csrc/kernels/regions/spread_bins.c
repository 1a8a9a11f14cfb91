// The gradient of the input. Each task owns a part of it and goes through the RoIs in order, so the
// size of the parts changes no bit.
//
// For a mean, that part is a band of rows in a block of channels, summed channels-last in the
// cache. For a maximum each channel has its own winner, so the part is one plane, summed in place.
#include "kernels/regions/bins.h"

#include "runtime/parallel.h"

#include <stdatomic.h>

enum { BAND_BYTES = 1 << 20, BATCH = 64 };

typedef struct {
    const roi_pool_args *args;
    bin_table table;
    isize blocks, bands, band_rows, depth; // `depth` counts the vectors of a pixel
    vec *sums;                             // a band for each worker
    atomic_bool bad_index;
} spread_job;

typedef struct {
    vec *sums;
    range rows;
    isize channel, channels;
} band;

INLINE bool meets(const tap *taps, tap_list list, range rows) {
    return list.count > 0 && taps[list.first].pixel < rows.end &&
           taps[list.first + list.count - 1].pixel >= rows.begin;
}

// The bins from the first that meets these rows to the last.
static range bins_meeting(const spread_job *job, isize roi, range rows) {
    const tap_list *lists = lists_of(&job->table, roi, 0);
    const isize count = job->table.lists_per_axis[0], each = job->args->output.shape[2] / count;
    range found = {0, count};
    while (found.begin < found.end && !meets(job->table.taps, lists[found.begin], rows))
        found.begin++;
    while (found.begin < found.end && !meets(job->table.taps, lists[found.end - 1], rows))
        found.end--;
    return (range){found.begin * each, found.end * each};
}

INLINE void spread_bin(const spread_job *job, band to, bin b, const vec *upstream,
                       const int width) {
    const tap *taps = job->table.taps;
    const isize depth = job->depth, row_size = job->args->input.shape[3] * depth;
    vec held[BLOCK_VECTORS];
    UNROLL
    for (int k = 0; k < width; k++)
        held[k] = upstream[k];
    for (isize i = b.rows.first; i < b.rows.first + b.rows.count; i++) {
        const tap y = taps[i];
        if (!in_range(y.pixel, to.rows))
            continue;
        vec *row = to.sums + (y.pixel - to.rows.begin) * row_size;
        for (isize j = b.columns.first; j < b.columns.first + b.columns.count; j++) {
            vec *pixel = row + taps[j].pixel * depth;
            const vec weight = vec_splat(y.weight * taps[j].weight);
            UNROLL
            for (int k = 0; k < width; k++)
                pixel[k] = vec_fma(weight, held[k], pixel[k]);
        }
    }
}

static void spread_batch(const spread_job *job, band to, isize roi, range bins) {
    const roi_pool_args *args = job->args;
    const tensor *grad = &args->output;
    vec upstream[BATCH][BLOCK_VECTORS];
    for (isize i = 0; i < range_size(bins) && to.channels % LANES; i++)
        upstream[i][to.channels / LANES] = (vec){0};
    copy_matrix(
        (matrix){(real *)upstream, BLOCK, 1},
        (matrix){tensor_at(grad, roi, to.channel, bins.begin, 0), grad->stride[2], grad->stride[1]},
        range_size(bins), to.channels);
    isize p = bins.begin / args->bins[1], q = bins.begin % args->bins[1];
    for (isize i = 0; i < range_size(bins); i++) {
        const bin b = bin_at(args, &job->table, roi, p, q);
        if (to.channels == BLOCK)
            spread_bin(job, to, b, upstream[i], BLOCK_VECTORS);
        else
            for (isize k = 0; k * LANES < to.channels; k++)
                spread_bin(job, (band){to.sums + k, to.rows}, b, upstream[i] + k, 1);
        q = q + 1 < args->bins[1] ? q + 1 : 0;
        p += q == 0;
    }
}

static void spread_bands(const void *context, range tasks, int worker) {
    const spread_job *job = context;
    const tensor *result = &job->args->grad_input;
    const buckets *by_image = &job->table.by_image;
    const isize width = result->shape[3];
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize top = task % job->bands * job->band_rows, n = task / job->bands / job->blocks;
        const isize channel = task / job->bands % job->blocks * BLOCK;
        const band to = {job->sums + worker * job->band_rows * width * job->depth,
                         clip_range(top, top + job->band_rows, result->shape[2]), channel,
                         imin(BLOCK, result->shape[1] - channel)};
        const isize area = range_size(to.rows) * width;
        bool touched = false;
        for (isize i = by_image->starts[n]; i < by_image->starts[n + 1]; i++) {
            const range bins = bins_meeting(job, by_image->items[i], to.rows);
            for (isize first = bins.begin; first < bins.end; first += BATCH) {
                if (!touched)
                    zero_row((real *)to.sums, area * job->depth * LANES);
                touched = true;
                spread_batch(job, to, by_image->items[i],
                             clip_range(first, first + BATCH, bins.end));
            }
        }
        const matrix planes = {tensor_at(result, n, channel, top, 0), result->stride[1], 1};
        if (touched)
            copy_matrix(planes, (matrix){(real *)to.sums, 1, job->depth * LANES}, to.channels,
                        area);
        for (isize c = 0; c < to.channels && !touched; c++)
            zero_row(matrix_at(planes, c, 0), area);
    }
}

// `taps` make one sample on each axis. Returns whether the bin has a sample of that number.
INLINE bool add_to_winner(const spread_job *job, bin b, const int taps, int32_t number, real grad,
                          real *plane) {
    const int32_t columns = b.columns.count / taps;
    if (number < 0 || number >= (isize)(b.rows.count / taps) * columns)
        return number == -1;
    const tap *y = job->table.taps + b.rows.first + (isize)(number / columns) * taps;
    const tap *x = job->table.taps + b.columns.first + (isize)(number % columns) * taps;
    if (y->pixel < 0 || x->pixel < 0)
        return true;
    UNROLL
    for (int t = 0; t < taps * taps; t++)
        plane[y[t / taps].pixel * job->args->input.shape[3] + x[t % taps].pixel] +=
            y[t / taps].weight * x[t % taps].weight * grad;
    return true;
}

INLINE bool add_winners(const spread_job *job, isize roi, isize c, const int taps, real *plane) {
    const roi_pool_args *args = job->args;
    const isize *stride = args->argmax.stride;
    const int32_t *numbers = (const int32_t *)args->argmax.data + roi * stride[0] + c * stride[1];
    const real *grad = tensor_at(&args->output, roi, c, 0, 0);
    bool valid = true;
    for (isize p = 0, i = 0; p < args->bins[0]; p++)
        for (isize q = 0; q < args->bins[1]; q++, i++)
            valid &= add_to_winner(job, bin_at(args, &job->table, roi, p, q), taps,
                                   READ_ONCE(numbers + i * stride[2]),
                                   grad[i * args->output.stride[2]], plane);
    return valid;
}

static void spread_planes(const void *context, range planes, int worker) {
    spread_job *job = (spread_job *)context;
    const tensor *result = &job->args->grad_input;
    const buckets *by_image = &job->table.by_image;
    for (isize index = planes.begin; index < planes.end; index++) {
        const isize n = index / result->shape[1], c = index % result->shape[1];
        real *plane = tensor_at(result, n, c, 0, 0);
        zero_row(plane, result->stride[1]);
        for (isize i = by_image->starts[n]; i < by_image->starts[n + 1]; i++)
            if (!(job->args->kind == POOL_PIXEL_MAX
                      ? add_winners(job, by_image->items[i], c, 1, plane)
                      : add_winners(job, by_image->items[i], c, 2, plane)))
                job->bad_index = true;
    }
}

status KERNEL(spread_bins)(const roi_pool_args *args, const bin_table *table, scratch *memory) {
    const isize *shape = args->input.shape, area = shape[2] * shape[3];
    const double results = (double)args->output.shape[0] * (double)args->output.shape[2];
    const int workers =
        parallel_workers((results + 0.3 * (double)(shape[0] * area)) * (double)shape[1]);
    spread_job job = {args, *table, ceil_div(shape[1], BLOCK)};
    if (shape[0] * shape[1] * area == 0)
        return STATUS_OK;
    if (is_maximum(args->kind)) {
        parallel_for(workers, shape[0] * shape[1], spread_planes, &job);
        return job.bad_index ? STATUS_BAD_INDEX : STATUS_OK;
    }
    job.depth = ceil_div(imin(shape[1], BLOCK), LANES);
    const isize to_fit = ceil_div(area * job.depth * VECTOR_BYTES, BAND_BYTES);
    const isize to_share = ceil_div(2 * (isize)workers, shape[0] * job.blocks);
    job.band_rows = ceil_div(shape[2], imax(to_fit, to_share));
    job.bands = ceil_div(shape[2], job.band_rows);
    job.sums = SCRATCH_ARRAY(memory, vec, workers * job.band_rows * shape[3] * job.depth);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, shape[0] * job.blocks * job.bands, spread_bands, &job);
    return STATUS_OK;
}
