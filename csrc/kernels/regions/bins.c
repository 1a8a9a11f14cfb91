// Lists the taps in two passes: one counts, and one fills. Only the samples near the image are
// visited, so an enormous RoI costs no more than the image does.
#include "kernels/regions/bins.h"

#include "primitives/bilinear/taps.h"
#include "runtime/parallel.h"

#include <math.h>

// One bin along one axis, in pixels.
typedef struct {
    double low, high, size, samples; // far from the origin, high - low would lose the size
    double by_offset;                // how far a unit of offset moves it
} span;

// An axis is 0 for rows and 1 for columns, but RoIs, offsets and places all give x first.
INLINE int x_first(int axis) {
    return 1 - axis;
}

enum { ROI_IMAGE, ROI_FIRST_CORNER, ROI_SECOND_CORNER = 3 };

INLINE double roi_field(const roi_pool_args *args, isize roi, int field) {
    const isize *stride = args->rois.stride;
    return READ_ONCE((const double *)args->rois.data + roi * stride[0] + field * stride[1]);
}

// Both ends are exact, however far the other one is.
INLINE double between(double start, double end, double length, double step, double steps) {
    return 2 * step <= steps ? start + step * length / steps
                             : end - (steps - step) * length / steps;
}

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

// A whole RoI along one axis, with the samples of one of its bins.
static span roi_span(const roi_pool_args *args, isize roi, int axis) {
    const double first = roi_field(args, roi, ROI_FIRST_CORNER + x_first(axis));
    const double second = roi_field(args, roi, ROI_SECOND_CORNER + x_first(axis));
    const double scale = args->spatial_scale, shift = args->aligned ? 0.5 : 0;
    const bool is_sampled = args->kind == POOL_SAMPLE_MEAN || args->kind == POOL_SAMPLE_MAX;
    const double start = first * scale - shift;
    const double end = (second + (args->kind == POOL_PIXEL_MAX)) * scale - shift;
    span s = {start, end, end - start, (double)args->sampling_ratio, args->gamma * (end - start)};
    float narrow = ((float)second * (float)scale - (float)shift) -
                   ((float)first * (float)scale - (float)shift);
    if (is_sampled && !args->aligned && isfinite(s.size)) {
        s = s.size < 1 ? (span){start, start + 1, 1, s.samples} : s;
        narrow = fmaxf(narrow, 1);
    }
    if (!args->sampling_ratio)
        s.samples = adaptive_samples(s.size, narrow, args->bins[axis],
                                     is_sampled && args->counts_in_float32);
    return s;
}

static span bin_span(const roi_pool_args *args, span whole, isize roi, int axis, isize list) {
    const double bins = (double)args->bins[axis];
    double moved = 0, place = (double)list;
    if (args->offset.data) {
        moved = whole.by_offset * *tensor_at(&args->offset, roi, x_first(axis), list, 0);
        place = (double)(axis ? list % args->bins[1] : list / args->bins[1]);
    }
    return (span){.low = moved + between(whole.low, whole.high, whole.size, place, bins),
                  .high = moved + between(whole.low, whole.high, whole.size, place + 1, bins),
                  .size = whole.size / bins,
                  .samples = whole.samples,
                  .by_offset = whole.by_offset};
}

// Counts taps, and stores those that fit.
typedef struct {
    tap *taps, *slopes;
    isize count, room;
    int32_t last_pixel;
    double weights[2], weight_slopes[2]; // of the last tap and the one before, still unrounded
} tap_writer;

INLINE void append(tap_writer *w, int32_t pixel, double weight) {
    if (w->count < w->room) {
        w->taps[w->count] = (tap){pixel, (real)weight};
        if (w->slopes)
            w->slopes[w->count] = (tap){pixel, 0};
    }
    w->count++;
    w->last_pixel = pixel;
}

// Samples come in rising order, so a pixel that has been seen is one of the last two.
INLINE void merge(tap_writer *w, int32_t pixel, double weight, double slope) {
    if (w->count == 0 || pixel > w->last_pixel) {
        append(w, pixel, 0);
        w->weights[1] = w->weights[0];
        w->weight_slopes[1] = w->weight_slopes[0];
        w->weights[0] = w->weight_slopes[0] = 0;
    }
    const isize back = pixel < w->last_pixel, index = w->count - 1 - back;
    if (in_range(index, (range){0, w->room})) {
        w->taps[index].weight = (real)(w->weights[back] += weight);
        if (w->slopes)
            w->slopes[index].weight = (real)(w->weight_slopes[back] += slope);
    }
}

static void write_samples(tap_writer *w, span s, isize size, bool for_max) {
    const double low = fmin(s.low, s.high), high = fmax(s.low, s.high);
    const double step = fabs(s.size) / s.samples;
    // Sample k is at origin + (k + 0.5) * step. Far to the left, the other end is the precise one.
    const bool from_high = -low > fabs(high);
    const double origin = from_high ? high : low;
    const double least = from_high ? -s.samples : 0, most = from_high ? 0 : s.samples;
    const double first = fmin(fmax(floor((-1 - origin) / step - 0.5), least), most);
    const isize near = (isize)fmin(most - first, (double)(size + 1) / step + 3);
    // One more at each end stands for all those further out.
    const isize begin = -(first > least), end = near + (first + (double)near < most);
    for (isize i = begin; i < end; i++) {
        clamped_sample at = clamp_sample(origin + (first + (double)i + 0.5) * step, size);
        if (!in_range(i, (range){0, near}))
            at = clamp_sample(-INFINITY, size);
        if (for_max) {
            append(w, at.low, 1 - at.weight);
            append(w, at.high, at.weight);
        } else if (at.low >= 0) {
            const double share = 1 / s.samples, slope = at.moves * s.by_offset * share;
            merge(w, at.low, (1 - at.weight) * share, -slope);
            merge(w, at.high, at.weight * share, slope);
        }
    }
}

static void write_pixels(tap_writer *w, span s, isize size) {
    const double end = fmin(ceil(s.high), (double)size);
    for (int32_t pixel = (int32_t)fmin(fmax(floor(s.low), 0), (double)size); pixel < end; pixel++)
        append(w, pixel, 1);
}

// A line has one sample across it.
static void write_line(tap_writer *w, span s, isize size) {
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
    from = fmin(fmax(from, pixel), pixel + 1);
    to = fmin(fmax(to, pixel), pixel + 1);
    return (to - from) * (1 - ((from - pixel) + (to - pixel)) / 2);
}

// `moves` says how far the bin's two ends move with the RoI's corner.
static void write_integral(tap_writer *w, span s, isize size, const double moves[2]) {
    const double end = fmin(ceil(s.high) + 1, (double)size), length = s.high - s.low;
    for (int32_t pixel = (int32_t)fmin(fmax(floor(s.low), 0), (double)size); pixel < end; pixel++) {
        const double low = s.low - pixel, high = s.high - pixel;
        const double weight =
            (under_slope(s.low, s.high, pixel) + under_slope(-s.high, -s.low, -pixel)) / length;
        const double slope = moves[0] * (weight - fmax(1 - fabs(low), 0)) +
                             moves[1] * (fmax(1 - fabs(high), 0) - weight);
        merge(w, pixel, weight, slope / length);
    }
}

static void write_taps(const roi_pool_args *args, tap_writer *w, span s, int axis, isize list) {
    const isize size = args->input.shape[2 + axis];
    if (args->kind == POOL_INTEGRAL) {
        const double bins = (double)args->bins[axis];
        double moves[2] = {(double)list / bins, (double)(list + 1) / bins};
        for (int end = 0; end < 2; end++)
            moves[end] =
                args->spatial_scale * (args->by_second_corner ? moves[end] : 1 - moves[end]);
        if (s.high > s.low)
            write_integral(w, s, size, moves);
    } else if (args->kind == POOL_PIXEL_MAX) {
        write_pixels(w, s, size);
    } else if (args->kind == POOL_LINE_MAX) {
        write_line(w, s, size);
    } else {
        write_samples(w, s, size, args->kind == POOL_SAMPLE_MAX);
    }
}

typedef struct {
    const roi_pool_args *args;
    const bin_table *table; // without taps, the pass only counts
} table_job;

static void write_list(const table_job *job, span whole, isize roi, int axis, isize index) {
    const bin_table *table = job->table;
    const span s = job->args->places.data ? given_span(job->args, roi, axis, index)
                                          : bin_span(job->args, whole, roi, axis, index);
    tap_list *list = (tap_list *)lists_of(table, roi, axis) + index;
    tap_writer w = {0};
    if (table->taps)
        w = (tap_writer){table->taps + list->first,
                         table->slopes ? table->slopes + list->first : NULL, .room = list->count};
    list->is_finite = isfinite(s.high - s.low);
    if (list->is_finite && s.samples > 0)
        write_taps(job->args, &w, s, axis, index);
    list->count = (int32_t)(table->taps ? imin(w.count, w.room) : w.count);
}

static void write_lists(const void *context, range rois, int worker) {
    const table_job *job = context;
    for (isize roi = rois.begin; roi < rois.end; roi++) {
        for (int axis = 0; axis < 2; axis++) {
            const span whole = roi_span(job->args, roi, axis);
            for (isize i = 0; i < job->table->lists_per_axis[axis]; i++)
                write_list(job, whole, roi, axis, i);
        }
    }
}

status KERNEL(find_bins)(const roi_pool_args *args, bin_table *table, scratch *memory) {
    const isize rois = args->rois.shape[0], bins = args->output.shape[2];
    *table = (bin_table){.lists_per_axis = {bins_move_apart(args) ? bins : args->bins[0],
                                            bins_move_apart(args) ? bins : args->bins[1]},
                         .images = SCRATCH_ARRAY(memory, isize, rois),
                         .by_image = reserve_buckets(rois, args->input.shape[0], memory)};
    const isize lists = rois * (table->lists_per_axis[0] + table->lists_per_axis[1]);
    table->lists = SCRATCH_ARRAY(memory, tap_list, lists);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize roi = 0; roi < rois; roi++) {
        const double image = roi_field(args, roi, ROI_IMAGE);
        if (!(image >= 0 && image < (double)args->input.shape[0]))
            return STATUS_BAD_INDEX;
        table->images[roi] = (isize)image;
    }
    fill_buckets(&table->by_image, table->images);

    const table_job job = {args, table};
    const int workers = parallel_workers(50 * (double)lists);
    parallel_for(workers, rois, write_lists, &job);
    isize total = 0;
    for (isize i = 0; i < lists; i++) {
        table->lists[i].first = total;
        total += table->lists[i].count;
    }
    table->taps = SCRATCH_ARRAY(memory, tap, total);
    table->slopes = args->grad_offset.data ? SCRATCH_ARRAY(memory, tap, total) : NULL;
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, rois, write_lists, &job);
    return STATUS_OK;
}
