// Square windows of pixels around points, with vectors across the channels.
//
// A bilinear sample is a window of side 2, and RAFT's lookup one of side 2r + 2. With a vector of
// channels and a weight for each cell of each point, both are sums of weight * (vector . pixel).
// Leaving out one factor gives the three operations here, and so every forward and backward pass.
#pragma once

#include "primitives/bilinear/taps.h"
#include "primitives/buckets.h"

BUILT_FOR(UP_TO_512_BITS);

// A channels-last copy of (N, C, H, W). Each pixel is padded with zeros to whole vectors.
typedef struct {
    vec *data;
    isize height, width, depth; // `depth` counts vectors
} pixels;

pixels KERNEL(reserve_pixels)(const tensor *image, scratch *memory);
void KERNEL(pack_pixels)(const pixels *packed, const tensor *image);

INLINE vec *pixel_at(const pixels *image, isize n, isize y, isize x) {
    return image->data + ((n * image->height + y) * image->width + x) * image->depth;
}

// Copies `count` points of [point][channel] into padded vectors, and back.
void KERNEL(pack_vectors)(vec *to, matrix from, isize count, isize channels);
void KERNEL(unpack_vectors)(matrix to, const vec *from, isize count, isize channels);

// A window's top left pixel.
typedef struct {
    int32_t x, y;
} corner;

// The windows of LANES points, which reach `radius` pixels beyond their taps.
INLINE void place_windows(const taps *t, isize radius, isize count, corner *corners) {
    for (isize lane = 0; lane < imin(count, LANES); lane++)
        corners[lane] =
            (corner){t->x.pixel[lane] - (int32_t)radius, t->y.pixel[lane] - (int32_t)radius};
}

// Some points of one image. Point i's cell (p, q) is cells[(p * side + q) * cell_stride + i].
typedef struct {
    const corner *corners;
    vec *vectors;
    real *cells;
    isize count, side, cell_stride;
} windows;

// cells = vector . pixel, and 0 outside the image
void KERNEL(dot_windows)(const pixels *image, isize n, const windows *w);
// vector = the sum of cells * pixel
void KERNEL(blend_windows)(const pixels *image, isize n, const windows *w);

// All the points of a batch, listed by the image rows that their windows meet.
typedef struct {
    corner *corners;
    isize *keys;
    buckets by_top_row;
    isize side, points_per_image, height, width;
} window_index;

window_index KERNEL(reserve_window_index)(const sampling *s, isize side, scratch *memory);
// After `corners` has been filled.
void KERNEL(build_window_index)(const window_index *index);

// Row y of image n meets the points by_top_row.items[i], for each i in this range.
INLINE range points_meeting(const window_index *index, isize n, isize y) {
    const isize *starts = index->by_top_row.starts + n * (index->height + index->side - 1) + y;
    return (range){starts[0], starts[index->side]};
}

// The columns of a window that lie in the image.
INLINE range columns_inside(corner c, isize side, isize width) {
    return clip_range(-(isize)c.x, width - c.x, side);
}

// pixel = the sum of cells * vector. Here point i's cell (p, q) is cells[(i * side + p) * side +
// q]. `rows` has a row of padded pixels for each of the `workers`.
void KERNEL(spread_windows)(const tensor *image, const window_index *index, const pixels *vectors,
                            const real *cells, vec *rows, int workers);
