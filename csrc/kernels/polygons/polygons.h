// A polygon or a set of points is a row of x, y, x, y, ...
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor firsts;  // (N, 8) quadrilaterals, (N, 2 P) sets of points, or (N, 2) points
    tensor quadris; // (K, 8), or (N, 8) if the pairs are aligned
    tensor output;  // (N, K), or (N,)
    tensor slopes;  // convex_giou: (N, 2 P)
    bool over_first;
} polygon_args;

DECLARE_KERNEL(quadri_iou, polygon_args, UP_TO_256_BITS);
DECLARE_KERNEL(convex_iou, polygon_args, UP_TO_256_BITS);
DECLARE_KERNEL(convex_giou, polygon_args, UP_TO_256_BITS);
DECLARE_KERNEL(points_in_polygons, polygon_args, UP_TO_256_BITS); // its output is bool
