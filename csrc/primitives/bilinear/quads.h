// Scattered points on channels-last images. A point's taps are a quad of pixels. They are found
// first, and then applied to all channels, by loops that see only pointers and weights.
#pragma once

#include "primitives/bilinear/taps.h"
#include "primitives/image/block.h"
#include "primitives/long_sum.h"

// The usual 32 channels go by at once.
enum { QUAD = 4, QUAD_VECTORS = LANES > 8 ? 2 : 4 };

// Of LANES points.
typedef struct {
    vec_int32 pixel[QUAD]; // counted along the rows, or -1
    vec weight[QUAD];      // times the point's scale
    taps t;
    vec scale;
} quads;

// Where each lane's image starts among the pixels, and its size.
typedef struct {
    vec_int32 first, height, width;
} image_lanes;

// A point at exactly -1 has no taps, and so no gradient. Untrained convolutions have many.
INLINE void find_quads(taps t, vec scale, image_lanes image, quads *q) {
    const vec_int32 x_whole = __builtin_convertvector(t.x.weight == 0, vec_int32),
                    y_whole = __builtin_convertvector(t.y.weight == 0, vec_int32);
    const vec_int32 counts = ~((x_whole & (t.x.pixel == -1)) | (y_whole & (t.y.pixel == -1)));
    UNROLL
    for (int tap = 0; tap < QUAD; tap++) {
        const vec_int32 y = t.y.pixel + tap / 2, x = t.x.pixel + tap % 2;
        const vec_int32 inside =
            counts & (y >= 0) & (y < image.height) & (x >= 0) & (x < image.width);
        q->pixel[tap] = (image.first + (y & inside) * image.width + (x & inside)) | ~inside;
        q->weight[tap] = tap_weight(&t, tap) * scale;
    }
    q->t = t;
    q->scale = scale;
}

// Some pixels of an image, counted along its rows. A tap on any other leads to `outside`, so that
// no loop has a branch: zeros in an image that is read, and a sink in one that is added to.
typedef struct {
    real *data, *outside;
    isize stride, channels;
    range pixels;
} pixel_list;

// Its range is a constant, which leaves only the test for -1.
INLINE pixel_list whole_list(real *data, real *outside, isize stride, isize channels) {
    return (pixel_list){data, outside, stride, channels, .pixels = {0, PTRDIFF_MAX}};
}

// Bit l is set if lane l has a tap among the pixels.
INLINE unsigned lanes_meeting(const quads *q, range pixels) {
    vec_int32 meets = {0};
    UNROLL
    for (int tap = 0; tap < QUAD; tap++)
        meets |= (q->pixel[tap] >= (int32_t)pixels.begin) & (q->pixel[tap] < (int32_t)pixels.end);
    return vec_bits(__builtin_convertvector(meets, vec_mask));
}

// Of one point.
typedef struct {
    real *pixel[QUAD];
    real weight[QUAD];
} quad;

INLINE quad quad_at(const pixel_list *image, const quads *q, isize lane) {
    quad found;
    UNROLL
    for (int tap = 0; tap < QUAD; tap++) {
        const isize place = q->pixel[tap][lane] - image->pixels.begin;
        found.pixel[tap] = (size_t)place < (size_t)range_size(image->pixels)
                               ? image->data + place * image->stride
                               : image->outside;
        found.weight[tap] = q->weight[tap][lane];
    }
    return found;
}

// One point's samples, in `width` vectors from channel c. With `adds`, on top of what they hold.
INLINE void blend_quad(const quad *q, isize channels, isize stride, const bool adds, vec *samples,
                       isize c, const int width) {
    UNROLL
    for (int tap = 0; tap < QUAD; tap++) {
        const vec weight = vec_splat(q->weight[tap]);
        UNROLL
        for (isize k = 0; k < width; k++) {
            const vec value = load_channels(q->pixel[tap], c + k * LANES, channels, stride, width);
            samples[k] = tap || adds ? vec_fma(weight, value, samples[k]) : weight * value;
        }
    }
}

INLINE void add_dots(const quad *q, isize channels, const real *upstream, vec sums[QUAD], isize c,
                     const int width) {
    UNROLL
    for (isize k = 0; k < width; k++) {
        const vec grad = load_channels(upstream, c + k * LANES, channels, 1, width);
        UNROLL
        for (int tap = 0; tap < QUAD; tap++)
            sums[tap] = vec_fma(
                grad, load_channels(q->pixel[tap], c + k * LANES, channels, 1, width), sums[tap]);
    }
}

INLINE void sum_long_dots(quad q, isize channels, const real *upstream, vec sums[QUAD]) {
    vec_wide totals[QUAD] = {0};
    for (isize v = 0; v * LANES < channels; v++) {
        add_dots(&q, channels, upstream, sums, v * LANES, 1);
        for (int tap = 0; tap < QUAD; tap++)
            carry_now_and_then(&totals[tap], &sums[tap], v);
    }
    for (int tap = 0; tap < QUAD; tap++)
        sums[tap] = settled(&totals[tap], sums[tap], ceil_div(channels, LANES));
}

// Sets one lane of `dots` to the products of the samples' gradient with each tap's pixel.
INLINE void dot_quad(const pixel_list *image, const quads *all, isize lane, const real *upstream,
                     real dots[QUAD][LANES]) {
    const quad q = quad_at(image, all, lane);
    vec sums[QUAD] = {0};
    if (__builtin_expect(image->channels > (isize)LONG_SUM * LANES, false))
        sum_long_dots(q, image->channels, upstream, sums);
    else
        FOR_CHANNELS(image->channels, 1, QUAD_VECTORS, add_dots, &q, image->channels, upstream,
                     sums);
    UNROLL
    for (int tap = 0; tap < QUAD; tap++)
        dots[tap][lane] = vec_sum(sums[tap]);
}

INLINE void add_to_taps(const quad *q, isize channels, const real *upstream, isize c,
                        const int width) {
    vec grads[QUAD_VECTORS];
    UNROLL
    for (isize k = 0; k < width; k++)
        grads[k] = load_channels(upstream, c + k * LANES, channels, 1, width);
    UNROLL
    for (int tap = 0; tap < QUAD; tap++) {
        const vec weight = vec_splat(q->weight[tap]);
        UNROLL
        for (isize k = 0; k < width; k++) {
            const vec before = load_channels(q->pixel[tap], c + k * LANES, channels, 1, width);
            store_channels(q->pixel[tap], c + k * LANES, channels, width,
                           vec_fma(weight, grads[k], before));
        }
    }
}

// Adds the samples' gradient to the image's.
INLINE void spread_quad(quad q, isize channels, const real *upstream) {
    FOR_CHANNELS(channels, 1, QUAD_VECTORS, add_to_taps, &q, channels, upstream);
}

// For the first `count` lanes, whose gradients are `step` apart. Unless the list is the whole
// image, it pays to skip those that miss it.
INLINE void spread_quads(const pixel_list *sums, const quads *q, isize count, bool is_whole,
                         const real *upstream, isize step) {
    if (is_whole) {
        const pixel_list whole =
            whole_list(sums->data, sums->outside, sums->stride, sums->channels);
        for (isize lane = 0; lane < imin(count, LANES); lane++)
            spread_quad(quad_at(&whole, q, lane), whole.channels, upstream + lane * step);
        return;
    }
    for (unsigned lanes = first_lanes(count) & lanes_meeting(q, sums->pixels); lanes;) {
        const int lane = pop_bit(&lanes);
        spread_quad(quad_at(sums, q, lane), sums->channels, upstream + lane * step);
    }
}

typedef struct {
    vec by_x, by_y, by_scale;
} quad_slopes;

INLINE quad_slopes slopes_from_dots(const quads *q, real dots[QUAD][LANES]) {
    const vec sums[QUAD] = {vec_load(dots[0]), vec_load(dots[1]), vec_load(dots[2]),
                            vec_load(dots[3])};
    const vec scale = q->scale + 0 * (q->t.x.weight + q->t.y.weight); // NaN for a NaN point
    return (quad_slopes){slope_along_x(&q->t, sums) * scale, slope_along_y(&q->t, sums) * scale,
                         interpolate(&q->t, sums)};
}
