// Square windows of pixels around points, with vectors across the channels.
//
// A bilinear sample is a window of side 2, and RAFT's lookup one of side 2r + 2. With a vector of
// channels and a weight for each cell of each point, both are sums of weight * (vector . pixel).
// Leaving out one factor gives the three operations here, and so every forward and backward pass.
#pragma once

#include "primitives/bilinear/taps.h"
#include "primitives/buckets.h"
#include "primitives/image/packed.h"

BUILT_FOR(UP_TO_512_BITS);

// One block with all the channels, in whole vectors.
INLINE blocking whole_pixels(const tensor *image) {
    return blocks_of(image->shape[1], image->shape[1], true);
}

// Packs the pixels in these footprints, or all for NULL.
packed_image KERNEL(pack_for_windows)(const tensor *image, const footprint *reads, isize count,
                                      scratch *memory);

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
void KERNEL(dot_windows)(const packed_image *image, isize n, const windows *w);
// vector = the sum of cells * pixel
void KERNEL(blend_windows)(const packed_image *image, isize n, const windows *w);

// All the points of a batch, listed by the image rows that their windows meet.
typedef struct {
    corner *corners;
    isize *keys;
    buckets by_top_row;
    isize side, points_per_image, height, width;
} window_index;

window_index KERNEL(reserve_window_index)(const sampling *s, isize side, scratch *memory);

// Row y of image n meets the points by_top_row.items[i], for each i in this range.
INLINE range points_meeting(const window_index *index, isize n, isize y) {
    const isize *starts = index->by_top_row.starts + n * (index->height + index->side - 1) + y;
    return (range){starts[0], starts[index->side]};
}

// The columns of a window that lie in the image.
INLINE range columns_inside(corner c, isize side, isize width) {
    return clip_range(-(isize)c.x, width - c.x, side);
}

// pixel = the sum of cells * vector, with a padded vector for each point. Here point i's cell (p,
// q) is cells[(i * side + p) * side + q]. It builds the index, whose corners have been filled.
//
// The owners are single rows, and not the bands of primitives/image: points are too many and too
// small for each band to look at them all.
status KERNEL(spread_windows)(const tensor *image, const window_index *index, const vec *vectors,
                              const real *cells, int workers, scratch *memory);
