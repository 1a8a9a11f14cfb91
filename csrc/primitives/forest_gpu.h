// The index of a cloud that furthest point sampling and the searches share on a GPU.
//
// A block sorts a cloud by the cells of a Hilbert curve over its two longest axes, and cuts it into
// leaves of 32 points, under nodes of 32 leaves. A warp then measures a leaf's points, or the
// bounds of a node's leaves, with a lane for each. As in primitives/point_tree.h, squares are
// summed axis by axis without fusing, so that the one to some bounds is never above that to a point
// within. Results thus equal brute force, and do not depend on the order within a cell, which
// atomics decide.
#pragma once

#include "primitives/clouds_gpu.h"
#include "runtime/gpu/extremes.h"

enum { NOBODY = INT32_MAX };

// The first three coordinates, of which missing ones are 0.
typedef struct {
    _Alignas(16) real at[3];
    int index;
} point;

#define NO_POINT ((point){{NAN, NAN, NAN}, NOBODY})

// In the first three axes. Those of no point are inside out, and so infinitely far from everything.
typedef struct {
    _Alignas(16) real low[3];
    int least_index;
    _Alignas(16) real high[3];
} bounds;

#define NO_BOUNDS                                                                                  \
    ((bounds){{INFINITY, INFINITY, INFINITY}, NOBODY, {-INFINITY, -INFINITY, -INFINITY}})

// The trees of all clouds. Points that are not finite are left out.
typedef struct {
    tensor points; // (N, D)
    cloud_table clouds;
    point *places; // 32 for each leaf
    bounds *leaves, *nodes;
} forest;

typedef struct {
    tensor points; // its own
    int leaf_count, node_count;
    point *places;
    bounds *leaves, *nodes;
} cloud_tree;

forest KERNEL(plant_forest)(gpu *device, const tensor *points, cloud_table clouds);

// Each cloud has room for one more leaf and one more node than its rows would fill.
INLINE isize leaves_before(isize row, isize cloud) {
    return row / WARP + cloud;
}

INLINE isize nodes_before(isize row, isize cloud) {
    return row / WARP / WARP + cloud;
}

INLINE tensor rows_in(const tensor *all, int begin, int end) {
    return (tensor){(real *)all->data + begin * all->stride[0],
                    {end - begin, all->shape[1]},
                    {all->stride[0], all->stride[1]}};
}

INLINE cloud_tree tree_of(const forest *all, int cloud) {
    const int begin = start_of_cloud(all->clouds, cloud),
              end = start_of_cloud(all->clouds, cloud + 1);
    const int leaves = (end - begin + WARP - 1) / WARP;
    return (cloud_tree){rows_in(&all->points, begin, end),
                        leaves,
                        (leaves + WARP - 1) / WARP,
                        all->places + leaves_before(begin, cloud) * WARP,
                        all->leaves + leaves_before(begin, cloud),
                        all->nodes + nodes_before(begin, cloud)};
}

INLINE const real *row_of(const tensor *cloud, int index) {
    return (const real *)cloud->data + index * cloud->stride[0];
}

INLINE point point_of(const tensor *cloud, int index) {
    const real *row = row_of(cloud, index);
    return (point){{row[0], cloud->shape[1] > 1 ? row[cloud->stride[1]] : 0,
                    cloud->shape[1] > 2 ? row[2 * cloud->stride[1]] : 0},
                   index};
}

INLINE bool is_finite(const tensor *cloud, point p) {
    real zero = 0 * p.at[0] * p.at[1] * p.at[2];
    UNROLL_NONE
    for (isize axis = 3; axis < cloud->shape[1] && zero == 0; axis++)
        zero *= row_of(cloud, p.index)[axis * cloud->stride[1]];
    return zero == 0;
}

INLINE bounds bounds_of(point p) {
    return p.index == NOBODY
               ? NO_BOUNDS
               : (bounds){{p.at[0], p.at[1], p.at[2]}, p.index, {p.at[0], p.at[1], p.at[2]}};
}

INLINE bounds joined(bounds a, bounds b) {
    UNROLL_ALL
    for (int axis = 0; axis < 3; axis++)
        a.low[axis] = real_min(a.low[axis], b.low[axis]),
        a.high[axis] = real_max(a.high[axis], b.high[axis]);
    a.least_index = least(a.least_index, b.least_index);
    return a;
}

INLINE bounds joined_over_warp(bounds own) {
    UNROLL_ALL
    for (int axis = 0; axis < 3; axis++)
        own.low[axis] = warp_least_real(own.low[axis]),
        own.high[axis] = -warp_least_real(-own.high[axis]);
    own.least_index = warp_least(own.least_index);
    return own;
}

INLINE real square_to_bounds(const bounds *b, point p) {
    real gap[3];
    UNROLL_ALL
    for (int axis = 0; axis < 3; axis++)
        gap[axis] = real_max(real_max(b->low[axis] - p.at[axis], p.at[axis] - b->high[axis]), 0);
    return gap[0] * gap[0] + gap[1] * gap[1] + gap[2] * gap[2];
}

INLINE real square_in_three_axes(point a, point b) {
    const real x = a.at[0] - b.at[0], y = a.at[1] - b.at[1], z = a.at[2] - b.at[2];
    return x * x + y * y + z * z;
}

// NaN if either is NO_POINT.
INLINE real square_between(const tensor *cloud, point p, const tensor *other_cloud, point other) {
    real square = square_in_three_axes(p, other);
    if (__builtin_expect(cloud->shape[1] > 3, 0) && square == square) {
        UNROLL_NONE
        for (isize axis = 3; axis < cloud->shape[1]; axis++) {
            const real gap = row_of(cloud, p.index)[axis * cloud->stride[1]] -
                             row_of(other_cloud, other.index)[axis * other_cloud->stride[1]];
            square += gap * gap;
        }
    }
    return square;
}
