#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor boxes;      // (N, 5)
    tensor corners;    // (N, 8); backward reads their gradient here
    tensor grad_boxes; // backward only
} boxes_to_corners_args;

DECLARE_KERNEL(boxes_to_corners_forward, boxes_to_corners_args, UP_TO_256_BITS);
DECLARE_KERNEL(boxes_to_corners_backward, boxes_to_corners_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(boxes_to_corners_forward, boxes_to_corners_args, FLOATS);
DECLARE_LAUNCHER(boxes_to_corners_backward, boxes_to_corners_args, FLOATS);
