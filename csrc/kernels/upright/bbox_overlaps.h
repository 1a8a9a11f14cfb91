#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor boxes1, boxes2; // (M, 4), (K, 4)
    tensor output;         // (M, K), or (1, K) if aligned; backward reads its gradient here
    tensor grads[2];       // backward only; one that is not needed has no data
    bool aligned, over_first;
    double offset;
} bbox_overlaps_args;

DECLARE_KERNEL(bbox_overlaps_forward, bbox_overlaps_args, UP_TO_256_BITS);
DECLARE_KERNEL(bbox_overlaps_backward, bbox_overlaps_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(bbox_overlaps_forward, bbox_overlaps_args, FLOATS);
DECLARE_LAUNCHER(bbox_overlaps_backward, bbox_overlaps_args, FLOATS);
