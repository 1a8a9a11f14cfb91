#pragma once

#include "primitives/suppression/decay.h"
#include "runtime/dispatch.h"

typedef struct {
    const int64_t *indices; // in scratch memory, in the order that was given
    isize count;
} kept_boxes;

typedef struct {
    tensor boxes;        // (N, 4) upright, (N, 5) rotated, or (N, 8) quadrilaterals
    tensor order;        // (N,) int64: by label and, for hard suppression, then by falling score
    tensor starts_group; // (N,) bool, optional: whether a label in that order is a new one
    double threshold;    // only an IoU above it counts
    double offset;       // added to the sides of upright boxes
    kept_boxes *kept;    // hard
    tensor leaders;      // hard, optional: (N,) int64, each box's suppressor, or itself
    tensor scores;       // soft: (N,) float64, in that order, changed in place
    decay rule;          // soft
} nms_args;

DECLARE_KERNEL(nms, nms_args, UP_TO_256_BITS);
