#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor boxes1, boxes2; // (M, 4), (K, 4)
    tensor output;         // (M, K), or (1, K) if aligned
    bool aligned, over_first;
    double offset;
} bbox_overlaps_args;

DECLARE_KERNEL(bbox_overlaps, bbox_overlaps_args, UP_TO_256_BITS);
