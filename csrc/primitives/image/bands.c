#include "primitives/image/bands.h"

#include "primitives/copy.h"
#include "primitives/image/packed.h"
#include "runtime/budgets.h"
#include "runtime/parallel.h"

#include <math.h>

enum { UNPACKED_AT_ONCE = 256 };
// Clearing a pixel and writing it out costs about as much as adding this many taps.
enum { TAPS_PER_PIXEL_WRITTEN = 4 };
// Terms are counted, and sums carried, in square tiles of this side.
enum { SUM_TILE = 32 };
// A band looks through all items, unless it would pass over this many for each that it visits.
enum { MOST_PASSED_OVER = 16 };

typedef struct {
    band_job given;
    isize blocks, bands, room;
    isize *tops;      // (bands + 1,): where each band starts
    bool *starts_sum; // for each item: whether the sums of its tiles are carried before it
    // Optional: the items of each image and band. List i ends where list i + 1 starts.
    isize first_image, *list_starts, *listed;
    real *sums;     // a band for each worker
    double *totals; // likewise, if any sum is long
} spread_job;

// How many terms an item may add to one pixel, roughly.
static double crowding_at(const image_items *items, isize item) {
    const isize area = area_of_footprint(items->footprints[item]);
    return area ? fmax(items->touches[item] / (double)area, 1) : 0;
}

static range tiles_over(range pixels) {
    return (range){pixels.begin / SUM_TILE, ceil_div(pixels.end, SUM_TILE)};
}

static range in_whole_tiles(range pixels, isize size) {
    const range tiles = tiles_over(pixels);
    return clip_range(tiles.begin * SUM_TILE, tiles.end * SUM_TILE, size);
}

// The rows that an item adds to, or carries.
static range rows_reached(const spread_job *job, isize item) {
    const range rows = job->given.items.footprints[item].rows;
    return job->starts_sum[item] ? in_whole_tiles(rows, job->given.grad->shape[2]) : rows;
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

static void fill_band(const spread_job *job, band *b, isize number, int worker) {
    const image_items *items = &job->given.items;
    const isize *starts = job->listed
                              ? job->list_starts + (b->n - job->first_image) * job->bands + number
                              : items->starts + b->n;
    bool is_touched = false;
    for (isize i = starts[0]; i < starts[1]; i++) {
        const isize item = job->listed ? job->listed[i] : i;
        const footprint *f = &items->footprints[item];
        if (is_touched && job->starts_sum[item] && ranges_meet(rows_reached(job, item), b->rows))
            KERNEL(carry_pixels)(b, rows_reached(job, item),
                                 in_whole_tiles(f->columns, job->given.grad->shape[3]));
        if (!ranges_meet(f->rows, b->rows))
            continue;
        if (!is_touched)
            zero_row(b->all.sums, b->all.count + b->sums.column_stride);
        is_touched = true;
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
        fill_band(job, &b, task % job->bands, worker);
    }
}

// Adds an item's terms to its tiles. If that makes any sum too long, it starts them all anew.
static bool count_terms(double *terms, isize tiles_across, footprint f, double own) {
    const range rows = tiles_over(f.rows), columns = tiles_over(f.columns);
    bool is_long = false;
    for (isize y = rows.begin; y < rows.end; y++)
        for (isize x = columns.begin; x < columns.end; x++)
            is_long |= (terms[y * tiles_across + x] += own) > LONG_SUM;
    for (isize y = rows.begin; y < rows.end && is_long; y++)
        for (isize x = columns.begin; x < columns.end; x++)
            terms[y * tiles_across + x] = own;
    return is_long;
}

bool KERNEL(plan_sums)(const image_items *items, const tensor *grad, range images, bool *starts_sum,
                       scratch *memory) {
    const isize across = ceil_div(grad->shape[3], SUM_TILE),
                tiles = ceil_div(grad->shape[2], SUM_TILE) * across;
    double *terms = SCRATCH_ARRAY(memory, double, tiles);
    bool any_is_long = false;
    for (isize n = images.begin; n < images.end && !memory->exhausted; n++) {
        const range own = {items->starts[n], items->starts[n + 1]};
        double all_terms = 0;
        for (isize item = own.begin; item < own.end; item++) {
            all_terms += crowding_at(items, item);
            starts_sum[item] = false;
        }
        if (all_terms <= LONG_SUM)
            continue;
        memset(terms, 0, (size_t)tiles * sizeof *terms);
        for (isize item = own.begin; item < own.end; item++)
            any_is_long |= starts_sum[item] =
                count_terms(terms, across, items->footprints[item], crowding_at(items, item));
    }
    return any_is_long;
}

// The lists that hold an item of image n.
static range lists_holding(const spread_job *job, const isize *band_of_row, isize n, isize item) {
    const range rows = rows_reached(job, item);
    const isize first = (n - job->first_image) * job->bands;
    return range_size(rows)
               ? (range){first + band_of_row[rows.begin], first + band_of_row[rows.end - 1] + 1}
               : (range){0};
}

// Without lists, the time for small items on a large image would grow with the square of its area.
static void list_items(spread_job *job, range images, scratch *memory) {
    const isize *starts = job->given.items.starts, lists = range_size(images) * job->bands;
    isize *band_of_row = SCRATCH_ARRAY(memory, isize, job->given.grad->shape[2]);
    isize *ends = job->list_starts = SCRATCH_ARRAY(memory, isize, lists + 1);
    if (memory->exhausted)
        return;
    job->first_image = images.begin;
    for (isize i = 0; i < job->bands; i++)
        for (isize y = job->tops[i]; y < job->tops[i + 1]; y++)
            band_of_row[y] = i;
    memset(ends, 0, (size_t)(lists + 1) * sizeof *ends);
    for (isize n = images.begin; n < images.end; n++)
        for (isize item = starts[n]; item < starts[n + 1]; item++)
            for (range own = lists_holding(job, band_of_row, n, item); own.begin < own.end;)
                ends[own.begin++]++;
    for (isize i = 0; i < lists; i++)
        ends[i + 1] += ends[i];
    if (ends[lists] * MOST_PASSED_OVER >= (starts[images.end] - starts[images.begin]) * job->bands)
        return;
    job->listed = SCRATCH_ARRAY(memory, isize, ends[lists]);
    // Each list is filled from its end, which so becomes its start.
    for (isize n = images.begin; n < images.end && job->listed; n++)
        for (isize item = starts[n + 1] - 1; item >= starts[n]; item--)
            for (range own = lists_holding(job, band_of_row, n, item); own.begin < own.end;)
                job->listed[--ends[own.begin++]] = item;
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
    if (KERNEL(plan_sums)(&given->items, given->grad, images, job.starts_sum, memory))
        job.totals = SCRATCH_ARRAY(memory, double, workers *job.room);
    if (job.bands > MOST_PASSED_OVER)
        list_items(&job, images, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, units * job.bands, fill_bands, &job);
    return STATUS_OK;
}
