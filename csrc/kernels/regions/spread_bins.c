// The gradient of the input. A mean adds to bands. For a maximum each channel has its own winner,
// so vectors across channels would not help: a task owns one plane, and sums it in place.
#include "kernels/regions/bins.h"

#include "primitives/image/bands.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

typedef struct {
    const roi_pool_args *args;
    bin_table table;
    // For maxima:
    double *totals; // a plane for each worker, which takes the sums if any is long
    atomic_bool bad_index;
} spread_job;

// A mean's taps rise.
INLINE range pixels_of(const tap *taps, tap_list list) {
    return list.count ? (range){taps[list.first].pixel, taps[list.first + list.count - 1].pixel + 1}
                      : (range){0};
}

INLINE bool meets(const tap *taps, tap_list list, range rows) {
    return ranges_meet(pixels_of(taps, list), rows);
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

INLINE void spread_channels(const band *to, isize column_stride, const tap *taps, bin b,
                            const vec *upstream, isize c, const int width) {
    const range rows = to->rows;
    const isize row_stride = to->sums.row_stride;
    real *sums = to->sums.data + c;
    vec held[BLOCK_VECTORS];
    UNROLL
    for (int k = 0; k < width; k++)
        held[k] = upstream[c / LANES + k];
    for (isize i = b.rows.first; i < b.rows.first + b.rows.count; i++) {
        const tap y = taps[i];
        if (!in_range(y.pixel, rows))
            continue;
        real *row = sums + (y.pixel - rows.begin) * row_stride;
        for (isize j = b.columns.first; j < b.columns.first + b.columns.count; j++) {
            vec *pixel = (vec *)(row + taps[j].pixel * column_stride);
            const vec weight = vec_splat(y.weight * taps[j].weight);
            UNROLL
            for (int k = 0; k < width; k++)
                pixel[k] = vec_fma(weight, held[k], pixel[k]);
        }
    }
}

static void spread_batch(const spread_job *job, band *to, isize roi, range bins) {
    const roi_pool_args *args = job->args;
    result_batch upstream;
    // Fewer than a vector of them would be transposed element by element.
    const isize first = imax(imin(bins.begin, bins.end - LANES), 0);
    const isize count = imin(imax(bins.end - first, LANES), args->output.shape[2] - first);
    load_results(upstream, results_at(&args->output, roi, to->channels.begin, first), count,
                 to->sums.channels);
    bin_walk walk = walk_from(args, &job->table, roi, bins.begin);
    const band own = *to;
    for (isize i = bins.begin; i < bins.end; i++) {
        const bin b = take_bin(&walk);
        if (own.sums.column_stride == BLOCK)
            spread_channels(&own, BLOCK, job->table.taps, b, upstream[i - first], 0, BLOCK_VECTORS);
        else
            for (isize c = 0; c < own.sums.column_stride; c += LANES)
                spread_channels(&own, own.sums.column_stride, job->table.taps, b,
                                upstream[i - first], c, 1);
        if (to->is_crowded)
            KERNEL(carry_pixels)(to, pixels_of(job->table.taps, b.rows),
                                 pixels_of(job->table.taps, b.columns));
    }
}

static void spread_roi(const void *context, band *to, isize item, int worker) {
    const spread_job *job = context;
    const isize roi = job->table.order.rois[item];
    const range bins = bins_meeting(job, roi, to->rows);
    for (isize first = bins.begin; first < bins.end; first += BATCH)
        spread_batch(job, to, roi, clip_range(first, first + BATCH, bins.end));
}

// `taps` make one sample on each axis. Returns whether the bin has a sample of that number.
INLINE bool add_to_winner(const spread_job *job, bin b, const int taps, int32_t number, real grad,
                          real *plane, double *totals) {
    const int32_t columns = b.columns.count / taps;
    if (number < 0 || number >= (isize)(b.rows.count / taps) * columns)
        return number == -1;
    const tap *y = job->table.taps + b.rows.first + (isize)(number / columns) * taps;
    const tap *x = job->table.taps + b.columns.first + (isize)(number % columns) * taps;
    if (y->pixel < 0 || x->pixel < 0)
        return true;
    UNROLL
    for (int t = 0; t < taps * taps; t++) {
        const isize pixel = y[t / taps].pixel * job->args->input.shape[3] + x[t % taps].pixel;
        const real term = y[t / taps].weight * x[t % taps].weight * grad;
        if (totals)
            totals[pixel] += term;
        else
            plane[pixel] += term;
    }
    return true;
}

INLINE bool add_winners(const spread_job *job, isize roi, isize c, const int taps, real *plane,
                        double *totals) {
    const roi_pool_args *args = job->args;
    const isize *stride = args->argmax.stride;
    const int32_t *numbers = (const int32_t *)args->argmax.data + roi * stride[0] + c * stride[1];
    const real *grad = tensor_at(&args->output, roi, c, 0, 0);
    bool valid = true;
    bin_walk walk = walk_from(args, &job->table, roi, 0);
    const isize bins = args->output.shape[2], number_stride = stride[2],
                grad_stride = args->output.stride[2];
    for (isize i = 0; i < bins; i++)
        valid &= add_to_winner(job, take_bin(&walk), taps, READ_ONCE(numbers + i * number_stride),
                               grad[i * grad_stride], plane, totals);
    return valid;
}

INLINE bool add_rois(const spread_job *job, isize n, isize c, real *plane, double *totals) {
    const roi_order *order = &job->table.order;
    bool valid = true;
    for (isize item = order->items.starts[n]; item < order->items.starts[n + 1]; item++)
        valid &= job->args->kind == POOL_PIXEL_MAX
                     ? add_winners(job, order->rois[item], c, 1, plane, totals)
                     : add_winners(job, order->rois[item], c, 2, plane, totals);
    return valid;
}

// Not inlined, so that short sums keep their registers and do not test for totals.
__attribute__((noinline)) static bool add_rois_in_double(const spread_job *job, isize n, isize c,
                                                         long_sums *plane) {
    start_carrying(plane);
    const bool valid = add_rois(job, n, c, plane->sums, plane->totals);
    settle(plane);
    return valid;
}

static void spread_planes(const void *context, range planes, int worker) {
    spread_job *job = (spread_job *)context;
    const tensor *result = &job->args->grad_input;
    for (isize index = planes.begin; index < planes.end; index++) {
        const isize n = index / result->shape[1], c = index % result->shape[1],
                    area = result->stride[1];
        long_sums plane = {tensor_at(result, n, c, 0, 0),
                           job->totals ? job->totals + worker * area : NULL, area};
        zero_row(plane.sums, area);
        if (!(plane.totals ? add_rois_in_double(job, n, c, &plane)
                           : add_rois(job, n, c, plane.sums, NULL)))
            job->bad_index = true;
    }
}

static status spread_maxima(spread_job *job, int workers, scratch *memory) {
    const isize *shape = job->args->input.shape;
    const image_items *items = &job->table.order.items;
    bool *starts_sum = SCRATCH_ARRAY(memory, bool, items->count);
    for (isize i = 0; i < items->count; i++) // only the winners add
        items->touches[i] = (double)job->args->output.shape[2];
    workers = (int)imin(workers, shape[0] * shape[1]);
    // Bins with places of their own may crowd onto one pixel of a large footprint.
    const bool may_crowd = bins_move_apart(job->args) && job->args->output.shape[2] > LONG_SUM;
    if (may_crowd ||
        KERNEL(plan_sums)(items, &job->args->grad_input, (range){0, shape[0]}, starts_sum, memory))
        job->totals = SCRATCH_ARRAY(memory, double, workers *shape[2] * shape[3]);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, shape[0] * shape[1], spread_planes, job);
    return job->bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}

status KERNEL(spread_bins)(const roi_pool_args *args, const bin_table *table, scratch *memory) {
    const isize *shape = args->input.shape, pixels = shape[0] * shape[2] * shape[3];
    const double taps = all_touches(&table->order.items);
    const int workers = parallel_workers(0.3 * (taps + (double)pixels) * (double)shape[1]);
    spread_job job = {args, *table};
    if (pixels * shape[1] == 0)
        return STATUS_OK;
    if (is_maximum(args->kind))
        return spread_maxima(&job, workers, memory);
    return KERNEL(spread_bands)(&(band_job){.grad = &args->grad_input,
                                            .cut = blocks_of(shape[1], BLOCK, true),
                                            .items = table->order.items,
                                            .body = spread_roi,
                                            .context = &job,
                                            .workers = workers},
                                memory);
}
