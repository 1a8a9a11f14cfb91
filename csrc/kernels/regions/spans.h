// Where an upright RoI's bins and samples lie, for either processor.
#pragma once

#include "kernels/regions/roi_pool.h"
#include "primitives/bilinear/taps.h"

// One bin along one axis, in pixels.
typedef struct {
    double low, high, size, samples; // far from the origin, high - low would lose the size
    double by_offset;                // how far a unit of offset moves it
} span;

// An axis is 0 for rows and 1 for columns, but RoIs, offsets and places all give x first.
INLINE int x_first(int axis) {
    return 1 - axis;
}

enum { ROI_FIRST_CORNER = 1, ROI_SECOND_CORNER = 3 };

// Both ends are exact, however far the other one is.
INLINE double between(double start, double end, double length, double step, double steps) {
    return 2 * step <= steps ? start + step * length / steps
                             : end - (steps - step) * length / steps;
}

// A whole RoI along one axis, with the samples of one of its bins.
INLINE span span_between(const roi_pool_args *args, double first, double second, isize bins) {
    const double scale = args->spatial_scale, shift = args->aligned ? 0.5 : 0;
    const bool is_sampled = args->kind == POOL_SAMPLE_MEAN || args->kind == POOL_SAMPLE_MAX;
    const double start = first * scale - shift;
    const double end = (second + (args->kind == POOL_PIXEL_MAX)) * scale - shift;
    span s = {.low = start,
              .high = end,
              .size = end - start,
              .samples = (double)args->sampling_ratio,
              .by_offset = args->gamma * (end - start)};
    float narrow = ((float)second * (float)scale - (float)shift) -
                   ((float)first * (float)scale - (float)shift);
    if (is_sampled && !args->aligned && __builtin_isfinite(s.size)) {
        s = s.size < 1 ? (span){start, start + 1, 1, s.samples} : s;
        narrow = fmaxf(narrow, 1);
    }
    if (!args->sampling_ratio)
        s.samples = adaptive_samples(s.size, narrow, bins, is_sampled && args->counts_in_float32);
    return s;
}

INLINE span part_of_span(span whole, double bin, double bins) {
    return (span){.low = between(whole.low, whole.high, whole.size, bin, bins),
                  .high = between(whole.low, whole.high, whole.size, bin + 1, bins),
                  .size = whole.size / bins,
                  .samples = whole.samples,
                  .by_offset = whole.by_offset};
}

INLINE bool is_finite_span(span s) {
    return __builtin_isfinite(s.high - s.low) && __builtin_isfinite(s.size);
}

// Those of a bin's samples that may be near the image, in rising order.
typedef struct {
    double origin, first, step;
    isize count;
    bool has_earlier, has_later;
} near_samples;

INLINE near_samples samples_near_image(span s, isize size) {
    const double low = lesser(s.low, s.high), high = greater(s.low, s.high);
    const double step = fabs(s.size) / s.samples;
    const bool from_high = -low > fabs(high); // far to the left, that end is the precise one
    const double origin = from_high ? high : low;
    const double begin = from_high ? -s.samples : 0, end = from_high ? 0 : s.samples;
    const double first = lesser(greater(floor((-1 - origin) / step - 0.5), begin), end);
    const isize count = (isize)lesser(end - first, (double)(size + 1) / step + 3);
    return (near_samples){origin, first, step, count, first > begin, first + (double)count < end};
}

INLINE double place_of_sample(const near_samples *near, isize index) {
    return near->origin + (near->first + (double)index + 0.5) * near->step;
}
