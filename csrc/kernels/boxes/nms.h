#pragma once

#include "runtime/dispatch.h"

// The boxes come grouped by label, and by falling score within a group.
typedef struct {
    tensor boxes;        // (N, 5)
    tensor starts_group; // (N,) bool: whether a box's label differs from the one before
    tensor keep;         // (N,) bool
    double threshold;
} nms_args;

DECLARE_KERNEL(nms, nms_args, UP_TO_256_BITS);
