// Reads the taps of a vector of points from an image's planes, where they lie.
//
// Every point reads a square of four pixels inside the image, so that each row's two are one load.
// Beyond an edge it reads the nearest square: at x = -1 that has columns 0 and 1, and the point's
// right taps are then the first of them.
#pragma once

#include "primitives/bilinear/taps.h"

enum { ROWS_AHEAD = 4 };

typedef struct {
    const real *data;
    isize channel_stride, row_stride, column_stride; // the last two are 0 for a single one
    int32_t height, width;
} planes;

INLINE planes planes_of(const tensor *images, isize n) {
    static const real nothing = 0; // what an image without pixels is read as
    const int32_t height = (int32_t)images->shape[2], width = (int32_t)images->shape[3];
    if (height == 0 || width == 0)
        return (planes){&nothing};
    return (planes){tensor_at(images, n, 0, 0, 0),
                    images->stride[1],
                    height > 1 ? images->stride[2] : 0,
                    width > 1 ? images->stride[3] : 0,
                    height,
                    width};
}

typedef struct {
    bool all_inside;
    vec_mask inside[4], moved_in_x, moved_in_y;
    isize offsets[LANES]; // of each square
} squares;

INLINE vec_int32 nearest_square(vec_int32 pixel, int32_t size) {
    const int32_t last = size > 2 ? size - 2 : 0;
    return (pixel & (pixel > 0) & (pixel < last)) | (last & (pixel >= last));
}

INLINE void find_squares(const planes *image, const taps *t, squares *s) {
    UNROLL
    for (int tap = 0; tap < 4; tap++) {
        const vec_int32 y = t->y.pixel + tap / 2, x = t->x.pixel + tap % 2;
        s->inside[tap] = __builtin_convertvector(
            (y >= 0) & (y < image->height) & (x >= 0) & (x < image->width), vec_mask);
    }
    s->all_inside = !vec_bits(~(s->inside[0] & s->inside[3]));
    const vec_int32 x = nearest_square(t->x.pixel, image->width);
    const vec_int32 y = nearest_square(t->y.pixel, image->height);
    s->moved_in_x = __builtin_convertvector(x != t->x.pixel, vec_mask);
    s->moved_in_y = __builtin_convertvector(y != t->y.pixel, vec_mask);
    for (int lane = 0; lane < LANES; lane++)
        s->offsets[lane] = y[lane] * image->row_stride + x[lane] * image->column_stride;
}

INLINE double eight_bytes_at(const real *from) {
    double bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

// Spelled out, since GCC fills a vector lane by lane with slow masked loads.
INLINE dvec gather_eight_bytes(const real *base, const isize offsets[DLANES]) {
#define AT(lane) eight_bytes_at(base + offsets[lane])
#if VECTOR_BYTES == 16
    return (dvec){AT(0), AT(1)};
#elif VECTOR_BYTES == 32
    return (dvec){AT(0), AT(1), AT(2), AT(3)};
#else
    return (dvec){AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7)};
#endif
#undef AT
}

// Lane l of the two results is row[offsets[l]], and the pixel to its right.
INLINE void read_pairs(const real *row, const isize offsets[LANES], isize stride, vec pair[2]) {
    if (REAL_BITS == 64) {
        pair[0] = (vec)gather_eight_bytes(row, offsets);
        pair[1] = (vec)gather_eight_bytes(row + stride, offsets);
    } else if (stride == 1) {
        vec_unzip((vec)gather_eight_bytes(row, offsets),
                  (vec)gather_eight_bytes(row, offsets + LANES - DLANES), pair);
    } else {
        real pixels[2][LANES];
        for (int lane = 0; lane < LANES; lane++) {
            pixels[0][lane] = row[offsets[lane]];
            pixels[1][lane] = row[offsets[lane] + stride];
        }
        pair[0] = vec_load(pixels[0]);
        pair[1] = vec_load(pixels[1]);
    }
}

// A tap outside the image is 0.
INLINE void read_squares(const planes *image, isize channel, const squares *s, vec values[4]) {
    const real *plane = image->data + channel * image->channel_stride;
    // For the next rows of points, which mostly fall just below these.
    __builtin_prefetch(plane + s->offsets[0] + ROWS_AHEAD * image->row_stride);
    __builtin_prefetch(plane + s->offsets[LANES - 1] + ROWS_AHEAD * image->row_stride);
    read_pairs(plane, s->offsets, image->column_stride, values);
    read_pairs(plane + image->row_stride, s->offsets, image->column_stride, values + 2);
    if (s->all_inside)
        return;
    vec_swap(s->moved_in_x, &values[0], &values[1]);
    vec_swap(s->moved_in_x, &values[2], &values[3]);
    vec_swap(s->moved_in_y, &values[0], &values[2]);
    vec_swap(s->moved_in_y, &values[1], &values[3]);
    UNROLL
    for (int tap = 0; tap < 4; tap++)
        values[tap] = vec_keep(s->inside[tap], values[tap]);
}
