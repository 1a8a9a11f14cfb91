// Scattered points on channels-last images, for the deformable operators. A point's taps are a quad
// of pixels. A tap outside the image leads to a spare pixel, so the loops have no branches.
#pragma once

#include "primitives/bilinear/taps.h"

// Channels go by QUAD_VECTORS at a time, and then by single vectors, of which the last is ragged.
enum { QUAD = 4, QUAD_VECTORS = 4, QUAD_CHANNELS = QUAD_VECTORS * LANES };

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

// `outside` is a pixel of zeros in an image that is read, and a sink in one that is added to.
typedef struct {
    real *data, *outside;
    isize stride, channels;
} pixel_list;

INLINE real *tap_pixel(const pixel_list *image, const quads *q, int tap, isize lane) {
    const isize pixel = q->pixel[tap][lane];
    return pixel < 0 ? image->outside : image->data + pixel * image->stride;
}

INLINE vec load_vector(const real *from, isize c, isize channels, const int width) {
    return width > 1 ? vec_load(from + c) : vec_load_first(from + c, 1, channels - c);
}

INLINE void store_vector(real *to, isize c, isize channels, const int width, vec value) {
    vec_store_first(to + c, 1, width > 1 ? LANES : channels - c, value);
}

// Runs `step(arguments..., c, width)` over the channels.
#define FOR_CHANNELS(channels, step, ...)                                                          \
    do {                                                                                           \
        isize from = 0;                                                                            \
        for (; from + QUAD_CHANNELS <= (channels); from += QUAD_CHANNELS)                          \
            step(__VA_ARGS__, from, QUAD_VECTORS);                                                 \
        for (; from < (channels); from += LANES)                                                   \
            step(__VA_ARGS__, from, 1);                                                            \
    } while (0)

// One point's samples, in `width` vectors from channel c.
INLINE void blend_quad(const pixel_list *image, const quads *q, isize lane, vec *samples, isize c,
                       const int width) {
    UNROLL
    for (int tap = 0; tap < QUAD; tap++) {
        const real *pixel = tap_pixel(image, q, tap, lane);
        const vec weight = vec_splat(q->weight[tap][lane]);
        UNROLL
        for (isize k = 0; k < width; k++) {
            const vec value = load_vector(pixel, c + k * LANES, image->channels, width);
            samples[k] = tap ? vec_fma(weight, value, samples[k]) : weight * value;
        }
    }
}

INLINE void add_dots(const pixel_list *image, const quads *q, isize lane, const real *upstream,
                     vec sums[QUAD], isize c, const int width) {
    UNROLL
    for (isize k = 0; k < width; k++) {
        const vec grad = load_vector(upstream, c + k * LANES, image->channels, width);
        UNROLL
        for (int tap = 0; tap < QUAD; tap++)
            sums[tap] = vec_fma(
                grad,
                load_vector(tap_pixel(image, q, tap, lane), c + k * LANES, image->channels, width),
                sums[tap]);
    }
}

// Sets one lane of `dots` to the products of the samples' gradient with each tap's pixel.
INLINE void dot_quad(const pixel_list *image, const quads *q, isize lane, const real *upstream,
                     real dots[QUAD][LANES]) {
    vec sums[QUAD] = {0};
    FOR_CHANNELS(image->channels, add_dots, image, q, lane, upstream, sums);
    UNROLL
    for (int tap = 0; tap < QUAD; tap++)
        dots[tap][lane] = vec_sum(sums[tap]);
}

INLINE void add_to_taps(const pixel_list *image, const quads *q, isize lane, const real *upstream,
                        isize c, const int width) {
    vec grads[QUAD_VECTORS];
    UNROLL
    for (isize k = 0; k < width; k++)
        grads[k] = load_vector(upstream, c + k * LANES, image->channels, width);
    UNROLL
    for (int tap = 0; tap < QUAD; tap++) {
        real *pixel = tap_pixel(image, q, tap, lane);
        const vec weight = vec_splat(q->weight[tap][lane]);
        UNROLL
        for (isize k = 0; k < width; k++) {
            const vec before = load_vector(pixel, c + k * LANES, image->channels, width);
            store_vector(pixel, c + k * LANES, image->channels, width,
                         vec_fma(weight, grads[k], before));
        }
    }
}

// Adds the samples' gradient to the image's.
INLINE void spread_quad(const pixel_list *image, const quads *q, isize lane, const real *upstream) {
    FOR_CHANNELS(image->channels, add_to_taps, image, q, lane, upstream);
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
