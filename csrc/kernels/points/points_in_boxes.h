#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor points, boxes; // (B, P, 3), (B, R, 7)
    tensor output;        // (B, P, R) bool if `all`, else (B, P) int32: the first box or -1
    bool all, z_at_centre;
} points_in_boxes_args;

DECLARE_KERNEL(points_in_boxes, points_in_boxes_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(points_in_boxes, points_in_boxes_args, FLOATS);
