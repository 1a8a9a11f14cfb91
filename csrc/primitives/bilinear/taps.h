// Where points fall among the pixels of an image: the one set of bilinear taps.
//
// A point between pixels x and x + 1 has weight 1 - right on the first and `right` on the second,
// and alike for y and `down`. Pixels outside the image count as 0. A NaN coordinate puts the point
// far outside, with a NaN weight.
#pragma once

#include "runtime/strided.h"

#include <math.h>

// Points in a grid of (N, rows, columns), on images of one size.
typedef struct {
    tensor coords; // (N, 2, rows, columns): x, then y
    isize height, width;
    bool relative; // each point's own column and row are added
    bool border;   // points move to the nearest place in the image
} sampling;

// Consecutive points of one row of the grid. `first` counts the points before them.
typedef struct {
    isize n, row, column, count, first;
} run;

INLINE isize count_points(const sampling *s) {
    return s->coords.shape[0] * s->coords.shape[2] * s->coords.shape[3];
}

INLINE isize count_runs(const sampling *s, isize length) {
    return s->coords.shape[0] * s->coords.shape[2] * ceil_div(s->coords.shape[3], length);
}

INLINE run run_at(const sampling *s, isize length, isize index) {
    const isize rows = s->coords.shape[2], columns = s->coords.shape[3];
    const isize per_row = ceil_div(columns, length), row = index / per_row;
    const isize column = index % per_row * length;
    return (run){row / rows, row % rows, column, imin(length, columns - column),
                 row * columns + column};
}

// The part of an (N, C, rows, columns) tensor that belongs to a run, as [point][channel].
INLINE matrix by_point(const tensor *t, run r) {
    return (matrix){tensor_at(t, r.n, 0, r.row, r.column), t->stride[3], t->stride[1]};
}

// LANES points, along one axis.
typedef struct {
    vec_int32 pixel; // the first of the two
    vec weight;      // of the second
    vec_mask moves;  // whether the coordinate has a gradient
} axis_taps;

// The whole and the fractional part are split before the origin is added, so that a small flow
// keeps its precision far from the origin.
INLINE axis_taps locate(vec coordinate, vec_int32 origin, isize size, bool border) {
    const vec_mask is_number = coordinate == coordinate;
    const vec far = vec_splat(4 * (real)OPTION_LIMIT), last = vec_splat((real)(size - 1));
    const vec bounded = border ? vec_select(is_number, vec_clamp(coordinate, (vec){0}, last), -far)
                               : vec_clamp(coordinate, -far, far);
    const vec whole = vec_floor(bounded);
    return (axis_taps){origin + __builtin_convertvector(whole, vec_int32),
                       vec_select(is_number, bounded - whole, coordinate),
                       border ? (coordinate >= 0) & (coordinate < last) : ~(vec_mask){0}};
}

typedef struct {
    axis_taps x, y;
} taps;

// The hardware stops fetching ahead at the end of each page.
enum { POINTS_AHEAD = 256 };

// The LANES points from `offset` in a run.
INLINE taps find_taps(const sampling *s, run r, isize offset) {
    const matrix coords = matrix_from(by_point(&s->coords, r), offset, 0);
    const vec x = vec_load_first(matrix_at(coords, 0, 0), coords.row_stride, r.count - offset);
    const vec y = vec_load_first(matrix_at(coords, 0, 1), coords.row_stride, r.count - offset);
    __builtin_prefetch(matrix_at(coords, POINTS_AHEAD, 0));
    __builtin_prefetch(matrix_at(coords, POINTS_AHEAD, 1));
    vec_int32 column = {0}, row = {0};
    if (s->relative) {
        column = __builtin_convertvector(vec_iota(), vec_int32) + (int32_t)(r.column + offset);
        row += (int32_t)r.row;
    }
    return (taps){locate(x, column, s->width, s->border), locate(y, row, s->height, s->border)};
}

// Writes the gradient of those points' coordinates, given the slopes along x and y.
INLINE void store_slopes(const tensor *grad_coords, run r, isize offset, const taps *t, vec by_x,
                         vec by_y) {
    const vec nan_if_invalid = 0 * (t->x.weight + t->y.weight);
    real *to = tensor_at(grad_coords, r.n, 0, r.row, r.column + offset);
    vec_store_first(to, 1, r.count - offset, vec_keep(t->x.moves, by_x) + nan_if_invalid);
    vec_store_first(to + grad_coords->stride[1], 1, r.count - offset,
                    vec_keep(t->y.moves, by_y) + nan_if_invalid);
}

INLINE vec blend(vec first, vec second, vec weight) {
    return vec_fma(second, weight, first * (1 - weight));
}

// These take the values at the top left, top right, bottom left and bottom right.
INLINE vec interpolate(const taps *t, const vec v[4]) {
    return blend(blend(v[0], v[1], t->x.weight), blend(v[2], v[3], t->x.weight), t->y.weight);
}

INLINE vec slope_along_x(const taps *t, const vec v[4]) {
    return blend(v[1] - v[0], v[3] - v[2], t->y.weight);
}

INLINE vec slope_along_y(const taps *t, const vec v[4]) {
    return blend(v[2] - v[0], v[3] - v[1], t->x.weight);
}

// The weight of one of the four.
INLINE vec tap_weight(const taps *t, int tap) {
    return (tap / 2 ? t->y.weight : 1 - t->y.weight) * (tap % 2 ? t->x.weight : 1 - t->x.weight);
}

// The rule of the RoI operators, for one coordinate: within a pixel of the image it moves to the
// nearest place inside. Further out it reads nothing, and both its pixels are -1.
typedef struct {
    int32_t low, high;
    double weight; // of `high`
    bool moves;
} clamped_sample;

INLINE clamped_sample clamp_sample(double coordinate, isize size) {
    if (!(coordinate >= -1 && coordinate <= (double)size) || size == 0)
        return (clamped_sample){-1, -1};
    // An edge takes both taps, half each: a weight of 0 would turn an infinite pixel into NaN.
    if (coordinate >= (double)(size - 1))
        return (clamped_sample){(int32_t)size - 1, (int32_t)size - 1, 0.5};
    if (coordinate < 0)
        return (clamped_sample){0, 0, 0.5};
    const int32_t low = (int32_t)coordinate;
    return (clamped_sample){low, low + 1, coordinate - low, true};
}

// A RoI's samples along one bin: its length, rounded up. `narrow` is the side as float32 computes
// it, which decides for float32 RoIs. A side of 28 that they hold as 28.0000004 then has 4 in each
// of 7 bins, as in mmcv and torchvision, and not 5.
INLINE double adaptive_samples(double side, float narrow, isize bins, bool in_float32) {
    return in_float32 && __builtin_isfinite(narrow) ? ceilf(narrow / (float)bins)
                                                    : ceil(side / (double)bins);
}
