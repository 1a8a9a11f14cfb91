#include "primitives/image/bands.h"

#include "primitives/copy.h"
#include "primitives/image/packed.h"
#include "runtime/budgets.h"
#include "runtime/parallel.h"

#include <math.h>

enum { UNPACKED_AT_ONCE = 256 };
// Clearing a pixel and writing it out costs about as much as adding this many taps.
enum { TAPS_PER_PIXEL_WRITTEN = 4 };

typedef struct {
    band_job given;
    isize blocks, bands, room;
    isize *tops;      // (bands + 1,): where each band starts
    bool *starts_sum; // for each item: whether the sums are carried before it
    real *sums;       // a band for each worker
    double *totals;   // likewise, if any sum is long
} spread_job;

// How many terms an item may add to one pixel, roughly.
static double crowding_at(const image_items *items, isize item) {
    const isize area = area_of_footprint(items->footprints[item]);
    return area ? fmax(items->touches[item] / (double)area, 1) : 0;
}

void KERNEL(carry_pixels)(band *b, range rows, range columns) {
    start_carrying(&b->all);
    for (isize y = imax(rows.begin, b->rows.begin); y < imin(rows.end, b->rows.end); y++) {
        const isize first = pixel_offset(&b->sums, y - b->rows.begin, columns.begin);
        carry_sums(b->all.totals + first, b->all.sums + first,
                   range_size(columns) * b->sums.column_stride);
    }
}

static void write_band(const spread_job *job, const band *b, bool is_touched) {
    const tensor *grad = job->given.grad;
    const isize area = range_size(b->rows) * grad->shape[3], size = b->sums.column_stride;
    const matrix planes = {tensor_at(grad, b->n, b->channels.begin, b->rows.begin, 0), 1,
                           grad->stride[1]};
    for (isize c = 0; c < b->sums.channels && !is_touched; c++)
        zero_row(matrix_at(planes, 0, c), area);
    for (isize i = 0; i < area && is_touched; i += UNPACKED_AT_ONCE) {
        const isize count = imin(UNPACKED_AT_ONCE, area - i);
        if (size % LANES == 0)
            KERNEL(unpack_vectors)(matrix_from(planes, i, 0),
                                   (const vec *)(b->sums.data + i * size), count, b->sums.channels);
        else
            copy_matrix(transposed(matrix_from(planes, i, 0)),
                        (matrix){b->sums.data + i * size, 1, size}, b->sums.channels, count);
    }
}

static void fill_band(const spread_job *job, band *b, int worker) {
    const image_items *items = &job->given.items;
    bool is_touched = false, owes_carry = false;
    for (isize item = items->starts[b->n]; item < items->starts[b->n + 1]; item++) {
        owes_carry |= is_touched && job->starts_sum[item];
        if (!ranges_meet(items->footprints[item].rows, b->rows))
            continue;
        if (!is_touched)
            zero_row(b->all.sums, b->all.count + b->sums.column_stride);
        if (owes_carry)
            carry(&b->all);
        is_touched = true;
        owes_carry = false;
        b->is_crowded = job->totals && crowding_at(items, item) > LONG_SUM;
        job->given.body(job->given.context, b, item, worker);
    }
    settle(&b->all);
    write_band(job, b, is_touched);
}

static void fill_bands(const void *context, range tasks, int worker) {
    const spread_job *job = context;
    const isize width = job->given.grad->shape[3];
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize unit = job->given.units.begin + task / job->bands;
        band b = {.n = unit / job->blocks,
                  .block = unit % job->blocks,
                  .channels = channels_of(job->given.cut, unit % job->blocks),
                  .rows = {job->tops[task % job->bands], job->tops[task % job->bands + 1]}};
        const isize size = pixel_size(job->given.cut, range_size(b.channels));
        b.sums = (image_block){.data = job->sums + worker * job->room,
                               .channels = range_size(b.channels),
                               .channel_stride = 1,
                               .row_stride = width * size,
                               .column_stride = size};
        b.sink = b.sums.data + range_size(b.rows) * b.sums.row_stride;
        b.all = (long_sums){b.sums.data, job->totals ? job->totals + worker * job->room : NULL,
                            range_size(b.rows) * b.sums.row_stride};
        fill_band(job, &b, worker);
    }
}

bool KERNEL(plan_sums)(const image_items *items, range images, bool *starts_sum) {
    bool any_is_long = false;
    for (isize n = images.begin; n < images.end; n++) {
        double terms = 0;
        for (isize item = items->starts[n]; item < items->starts[n + 1]; item++) {
            const double own = crowding_at(items, item);
            any_is_long |= starts_sum[item] = terms + own > LONG_SUM;
            terms = starts_sum[item] ? own : terms + own;
        }
    }
    return any_is_long;
}

// Bands that the workers share get equal loads, and none is taller than `most_rows`. A row's load
// is its pixels and its part of each item's touches. Returns the tallest.
static isize cut_bands(spread_job *job, range images, isize wanted, isize most_rows,
                       double *loads) {
    const image_items *items = &job->given.items;
    const isize height = job->given.grad->shape[2];
    memset(loads, 0, (size_t)(height + 1) * sizeof *loads);
    loads[0] = (double)(range_size(images) * job->given.grad->shape[3]) * TAPS_PER_PIXEL_WRITTEN;
    for (isize i = items->starts[images.begin]; i < items->starts[images.end] && wanted > 1; i++) {
        const range rows = items->footprints[i].rows;
        const double each = items->touches[i] / (double)imax(range_size(rows), 1);
        loads[rows.begin] += each;
        loads[rows.end] -= each;
    }
    double total = loads[0];
    for (isize y = 1; y < height; y++)
        total += loads[y] += loads[y - 1];
    isize tallest = 0;
    double done = 0;
    job->tops[0] = 0;
    for (isize y = 0, share = 1; y < height; y++) {
        done += loads[y];
        const isize rows = y + 1 - job->tops[job->bands];
        const bool has_share =
            y + 1 < height && (done + loads[y + 1] / 2) * (double)wanted >= total * (double)share;
        if (has_share || rows == most_rows || y + 1 == height) {
            job->tops[++job->bands] = y + 1;
            tallest = imax(tallest, rows);
            share += has_share;
        }
    }
    return tallest;
}

status KERNEL(spread_bands)(const band_job *given, scratch *memory) {
    const isize *shape = given->grad->shape, height = shape[2];
    spread_job job = {*given, count_blocks(given->cut)};
    if (given->units.end == 0)
        job.given.units.end = shape[0] * job.blocks;
    const isize units = range_size(job.given.units);
    if (units == 0 || height * shape[3] == 0)
        return STATUS_OK;
    const range images = {job.given.units.begin / job.blocks,
                          ceil_div(job.given.units.end, job.blocks)};
    job.tops = SCRATCH_ARRAY(memory, isize, height + 1);
    job.starts_sum = SCRATCH_ARRAY(memory, bool, given->items.starts[images.end]);
    double *loads = SCRATCH_ARRAY(memory, double, height + 1);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;

    const isize row_size =
        shape[3] * pixel_size(given->cut, range_size(channels_of(given->cut, 0)));
    const isize to_fit = imax(ceil_div(height * row_size, CORE_BUDGET / sizeof(real)), 1);
    const isize to_share = ceil_div(given->workers, units);
    const isize tallest = given->whole_image
                              ? cut_bands(&job, images, 1, height, loads)
                              : cut_bands(&job, images, to_share > to_fit ? to_share : 1,
                                          ceil_div(height, to_fit), loads);
    const int workers = (int)imin(given->workers, units * job.bands);
    job.room = round_up(tallest * row_size + row_size / shape[3], CACHE_LINE);
    job.sums = SCRATCH_ARRAY(memory, real, workers * job.room);
    if (KERNEL(plan_sums)(&given->items, images, job.starts_sum))
        job.totals = SCRATCH_ARRAY(memory, double, workers *job.room);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, units * job.bands, fill_bands, &job);
    return STATUS_OK;
}
