#pragma once

#include "primitives/suppression/decay.h"
#include "runtime/dispatch.h"

// The boxes come grouped by label. For hard suppression, scores fall within a group.
typedef struct {
    tensor boxes;        // (N, 4) upright, (N, 5) rotated, or (N, 8) quadrilaterals
    tensor starts_group; // (N,) bool: whether a box's label differs from the one before
    double threshold;    // only an IoU above it counts
    double offset;       // added to the sides of upright boxes
    tensor leaders;      // hard: (N,) int64, each box's suppressor, or itself
    tensor scores;       // soft: (N,) float64, changed in place
    decay rule;          // soft
} nms_args;

DECLARE_KERNEL(nms, nms_args, UP_TO_256_BITS);
