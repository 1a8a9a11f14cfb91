// Each RoI gets room for the most taps that bins of its size can have, and then fills it. Only the
// samples near the image are visited, so an enormous RoI costs no more than the image does.
#include "kernels/regions/bins.h"

#include "kernels/regions/spans.h"
#include "runtime/parallel.h"

#include <math.h>

static span given_span(const roi_pool_args *args, isize roi, int axis, isize bin) {
    const isize *stride = args->places.stride;
    const double *place = (const double *)args->places.data + roi * stride[0] + bin * stride[2];
    const double first = place[x_first(axis) * stride[1]];
    const double second = place[(2 + x_first(axis)) * stride[1]];
    if (args->kind == POOL_LINE_MAX)
        return (span){first, second, second - first, (double)args->sampling_ratio};
    return (span){first, first + second, second,
                  args->sampling_ratio ? (double)args->sampling_ratio : ceil(second)};
}

static span roi_span(const roi_pool_args *args, isize roi, int axis) {
    return span_between(args, box_field(&args->rois, roi, ROI_FIRST_CORNER + x_first(axis)),
                        box_field(&args->rois, roi, ROI_SECOND_CORNER + x_first(axis)),
                        args->bins[axis]);
}

INLINE span bin_span(const roi_pool_args *args, span whole, isize roi, int axis, isize index) {
    const double bins = (double)args->bins[axis];
    double moved = 0, place = (double)index;
    if (args->offset.data) {
        moved = whole.by_offset * *tensor_at(&args->offset, roi, x_first(axis), index, 0);
        place = (double)(axis ? index % args->bins[1] : index / args->bins[1]);
    }
    span s = part_of_span(whole, place, bins);
    s.low += moved, s.high += moved;
    return s;
}

// A pixel's weight, and its derivatives.
typedef struct {
    double weight, slopes[2];
} share;

// Stores the taps that fit, which are all unless the RoI has changed since it was measured.
typedef struct {
    tap *taps, *slopes[2];
    isize count, room;
    int32_t last_pixel;
    share last[2]; // of the last tap and the one before, still unrounded
} tap_writer;

INLINE void append(tap_writer *w, int32_t pixel, double weight) {
    if (w->count < w->room)
        w->taps[w->count] = (tap){pixel, (real)weight};
    w->count++;
    w->last_pixel = pixel;
}

INLINE void add_share(const tap_writer *w, isize index, share *sum, share more) {
    if ((size_t)index >= (size_t)w->room)
        return;
    w->taps[index].weight = (real)(sum->weight += more.weight);
    UNROLL
    for (int i = 0; i < 2; i++)
        if (w->slopes[i])
            w->slopes[i][index] =
                (tap){w->taps[index].pixel, (real)(sum->slopes[i] += more.slopes[i])};
}

// Samples come in rising order, so a pixel that has been seen is one of the last two.
INLINE void merge(tap_writer *w, int32_t pixel, share more) {
    if (w->count == 0 || pixel > w->last_pixel) {
        append(w, pixel, 0);
        w->last[1] = w->last[0];
        w->last[0] = (share){0};
    }
    if (pixel < w->last_pixel)
        add_share(w, w->count - 2, &w->last[1], more);
    else
        add_share(w, w->count - 1, &w->last[0], more);
}

INLINE void write_samples(tap_writer *w, span s, isize size, const bool for_max) {
    const near_samples near = samples_near_image(s, size);
    // One more at each end stands for all those further out.
    for (isize i = -near.has_earlier; i < near.count + near.has_later; i++) {
        const bool is_near = in_range(i, (range){0, near.count});
        const clamped_sample at =
            clamp_sample(is_near ? place_of_sample(&near, i) : -INFINITY, size);
        if (for_max) {
            append(w, at.low, 1 - at.weight);
            append(w, at.high, at.weight);
        } else if (at.low >= 0) {
            const double each = 1 / s.samples, slope = at.moves * s.by_offset * each;
            merge(w, at.low, (share){(1 - at.weight) * each, {-slope}});
            merge(w, at.high, (share){at.weight * each, {slope}});
        }
    }
}

INLINE void write_pixels(tap_writer *w, span s, isize size) {
    const double end = lesser(ceil(s.high), (double)size);
    for (int32_t pixel = (int32_t)lesser(greater(floor(s.low), 0), (double)size); pixel < end;
         pixel++)
        append(w, pixel, 1);
}

// A line has one sample across it.
INLINE void write_line(tap_writer *w, span s, isize size) {
    for (isize i = 0; i <= (s.size == 0 ? 0 : (isize)s.samples); i++) {
        const clamped_sample at =
            clamp_sample(between(s.low, s.high, s.size, (double)i, s.samples), size);
        append(w, at.low, 1 - at.weight);
        append(w, at.high, at.weight);
    }
}

// A pixel's weight falls from 1 to 0 on each side of it. This integrates the side above it. The
// width comes from the ends themselves, which keeps it exact in a thin bin.
INLINE double under_slope(double from, double to, double pixel) {
    from = lesser(greater(from, pixel), pixel + 1);
    to = lesser(greater(to, pixel), pixel + 1);
    return (to - from) * (1 - ((from - pixel) + (to - pixel)) / 2);
}

// `along` says how far along the RoI the bin's two ends lie, from 0 to 1.
INLINE void write_integral(tap_writer *w, span s, isize size, double scale, const double along[2]) {
    const double end = lesser(ceil(s.high) + 1, (double)size), length = s.high - s.low;
    for (int32_t pixel = (int32_t)lesser(greater(floor(s.low), 0), (double)size); pixel < end;
         pixel++) {
        const double weight =
            (under_slope(s.low, s.high, pixel) + under_slope(-s.high, -s.low, -pixel)) / length;
        const double by_low = scale * (weight - greater(1 - fabs(s.low - pixel), 0)) / length;
        const double by_high = scale * (greater(1 - fabs(s.high - pixel), 0) - weight) / length;
        merge(w, pixel,
              (share){weight,
                      {(1 - along[0]) * by_low + (1 - along[1]) * by_high,
                       along[0] * by_low + along[1] * by_high}});
    }
}

INLINE void write_taps(const roi_pool_args *args, tap_writer *w, span s, int axis, isize index) {
    const isize size = args->input.shape[2 + axis];
    if (args->kind == POOL_INTEGRAL) {
        const double bins = (double)args->bins[axis];
        const double along[2] = {(double)index / bins, (double)(index + 1) / bins};
        if (s.high > s.low)
            write_integral(w, s, size, args->spatial_scale, along);
    } else if (args->kind == POOL_PIXEL_MAX) {
        write_pixels(w, s, size);
    } else if (args->kind == POOL_LINE_MAX) {
        write_line(w, s, size);
    } else if (args->kind == POOL_SAMPLE_MAX) {
        write_samples(w, s, size, true);
    } else {
        write_samples(w, s, size, false);
    }
}

typedef struct {
    const roi_pool_args *args;
    const bin_table *table;
    isize *starts; // for each item: its room for taps, and then where that starts
} table_job;

// Of one bin of this length, along an axis of `size` pixels.
static double most_taps(pool_kind kind, double length, double samples, double size) {
    if (!(fabs(length) < INFINITY && samples > 0))
        return 0;
    const double pixels = lesser(fabs(length) + 4, size);
    if (kind == POOL_LINE_MAX)
        return 2 * (samples + 1);
    if (kind == POOL_SAMPLE_MAX)
        return 2 * (lesser((size + 1) / (fabs(length) / samples) + 4, samples) + 2);
    return kind == POOL_SAMPLE_MEAN ? lesser(2 * samples, pixels) : pixels;
}

static isize room_along(const table_job *job, isize roi, int axis) {
    const roi_pool_args *args = job->args;
    const isize lists = job->table->lists_per_axis[axis];
    const double size = (double)args->input.shape[2 + axis];
    isize room = 0;
    for (isize i = 0; i < lists && args->places.data; i++) {
        const span s = given_span(args, roi, axis, i);
        room += (isize)most_taps(args->kind, s.size, s.samples, size);
    }
    if (args->places.data)
        return room;
    const span whole = roi_span(args, roi, axis);
    room = lists *
           (isize)most_taps(args->kind, whole.size / (double)args->bins[axis], whole.samples, size);
    const bool are_in_a_row = !bins_move_apart(args) && args->kind != POOL_SAMPLE_MAX;
    return are_in_a_row ? imin(room, (isize)size + 4 * lists) : room;
}

static void measure_rois(const void *context, range items, int worker) {
    const table_job *job = context;
    for (isize item = items.begin; item < items.end; item++) {
        const isize roi = job->table->order.rois[item];
        job->starts[item] = room_along(job, roi, 0) + room_along(job, roi, 1);
    }
}

// Fills the lists of one RoI along one axis, and returns the part of the room that they take.
static range write_lists(const table_job *job, isize roi, int axis, range room) {
    const roi_pool_args *args = job->args;
    const bin_table *table = job->table;
    const span whole = roi_span(args, roi, axis);
    tap_list *lists = (tap_list *)lists_of(table, roi, axis);
    isize first = room.begin;
    for (isize i = 0; i < table->lists_per_axis[axis]; i++) {
        const span s = args->places.data ? given_span(args, roi, axis, i)
                                         : bin_span(args, whole, roi, axis, i);
        tap_writer w = {table->taps + first, .room = room.end - first};
        UNROLL
        for (int mover = 0; mover < 2; mover++)
            w.slopes[mover] = table->slopes[mover] ? table->slopes[mover] + first : NULL;
        const bool is_finite = is_finite_span(s);
        if (is_finite && s.samples > 0)
            write_taps(args, &w, s, axis, i);
        lists[i] = (tap_list){first, (int32_t)imin(w.count, w.room), is_finite};
        first += lists[i].count;
    }
    return (range){room.begin, first};
}

static range pixels_among(const tap *taps, range listed) {
    int32_t low = INT32_MAX, high = -1;
    for (isize i = listed.begin; i < listed.end; i++) {
        low = taps[i].pixel >= 0 && taps[i].pixel < low ? taps[i].pixel : low;
        high = taps[i].pixel > high ? taps[i].pixel : high;
    }
    return (range){imin(low, high + 1), high + 1};
}

static void store_taps(const void *context, range items, int worker) {
    const table_job *job = context;
    const bin_table *table = job->table;
    for (isize item = items.begin; item < items.end; item++) {
        const isize roi = table->order.rois[item], end = job->starts[item + 1];
        const range rows = write_lists(job, roi, 0, (range){job->starts[item], end});
        const range columns = write_lists(job, roi, 1, (range){rows.end, end});
        footprint *f = &table->order.items.footprints[item];
        *f = clip_footprint(
            (footprint){f->n, pixels_among(table->taps, rows), pixels_among(table->taps, columns)},
            &job->args->input);
        const double repeats = bins_move_apart(job->args) ? (double)job->args->output.shape[2] : 1;
        table->order.items.touches[item] =
            (double)range_size(rows) * (double)range_size(columns) / repeats;
    }
}

status KERNEL(find_bins)(const roi_pool_args *args, bin_table *table, scratch *memory) {
    const isize rois = args->rois.shape[0], bins = args->output.shape[2];
    *table = (bin_table){.lists_per_axis = {bins_move_apart(args) ? bins : args->bins[0],
                                            bins_move_apart(args) ? bins : args->bins[1]}};
    const isize lists = rois * (table->lists_per_axis[0] + table->lists_per_axis[1]);
    table->lists = SCRATCH_ARRAY(memory, tap_list, lists);
    const table_job job = {args, table, SCRATCH_ARRAY(memory, isize, rois + 1)};
    const status ordered = order_rois(&args->rois, args->input.shape[0], &table->order, memory);
    if (ordered != STATUS_OK)
        return ordered;

    const int workers = parallel_workers(200 * (double)lists);
    parallel_for(workers, rois, measure_rois, &job);
    const isize total = counts_to_starts(job.starts, rois);
    table->taps = SCRATCH_ARRAY(memory, tap, total);
    for (int mover = 0; mover < count_movers(args); mover++)
        table->slopes[mover] = SCRATCH_ARRAY(memory, tap, total);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, rois, store_taps, &job);
    return STATUS_OK;
}
