// The taps of taps.h, for a thread's one point.
#pragma once

#include "primitives/bilinear/taps.h"
#include "runtime/gpu/kernel.h"

enum { CORNERS = 4 }; // top left, top right, bottom left, bottom right

// Along one axis.
typedef struct {
    int pixel;   // the first of the two
    real weight; // of the second
    bool moves;
} located;

INLINE located locate_one(real coordinate, int origin, int size, bool border) {
    const axis_taps lanes = locate(vec_splat(coordinate), (vec_int32){origin}, size, border);
    return (located){lanes.pixel[0], lanes.weight[0], lanes.moves[0] != 0};
}

// To attention and convolution, a point at exactly -1 has no taps, and so no gradient.
INLINE bool is_on_brink(located at) {
    return (at.pixel == -1) & (at.weight == 0);
}

// A bit for each.
INLINE int corners_inside(located y, located x, int height, int width) {
    const int rows = ((unsigned)y.pixel < (unsigned)height ? 3 : 0) |
                     ((unsigned)y.pixel + 1 < (unsigned)height ? 12 : 0);
    const int columns = ((unsigned)x.pixel < (unsigned)width ? 5 : 0) |
                        ((unsigned)x.pixel + 1 < (unsigned)width ? 10 : 0);
    return rows & columns;
}

INLINE real4 corner_weights(located y, located x, real scale) {
    const real up = (1 - y.weight) * scale, down = y.weight * scale;
    return (real4){up * (1 - x.weight), up * x.weight, down * (1 - x.weight), down * x.weight};
}

typedef struct {
    real value, by_y, by_x;
} blended;

// The slopes are times the scale, and NaN for a NaN point.
INLINE blended blend_corners(real4 corners, real down, real right, real scale) {
    const taps t = {.x.weight = vec_splat(right), .y.weight = vec_splat(down)};
    const vec values[CORNERS] = {vec_splat(corners[0]), vec_splat(corners[1]),
                                 vec_splat(corners[2]), vec_splat(corners[3])};
    scale += 0 * (right + down);
    return (blended){interpolate(&t, values)[0], slope_along_y(&t, values)[0] * scale,
                     slope_along_x(&t, values)[0] * scale};
}
