#pragma once

#include "primitives/geometry/box_view.h"
#include "primitives/numbers.h"
#include "primitives/suppression/decay.h"
#include "runtime/dispatch.h"

typedef struct {
    tensor boxes; // (N, 4) upright, (N, 5 or 7) rotated, or on a CPU (N, 8) quadrilaterals
    numbers scores, labels; // the second are optional
    double threshold;       // only an IoU above it counts
    double offset;          // added to the sides of upright boxes
    box_view view;          // of rotated boxes, which makes them 2D
    tensor keep;            // (N,) int64: it begins with the kept indices, by falling score
    isize *kept_count;
} nms_args;

typedef struct {
    nms_args nms;
    tensor leaders; // (N,) int64: each box's suppressor, or itself
} nms_match_args;

typedef struct {
    nms_args nms; // whose scores are float64. It keeps every box.
    decay rule;
    tensor decayed; // (N,) float64, in the order of `keep`
} soft_nms_args;

DECLARE_KERNEL(nms, nms_args, UP_TO_256_BITS);
DECLARE_KERNEL(nms_match, nms_match_args, UP_TO_256_BITS);
DECLARE_KERNEL(soft_nms, soft_nms_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(nms, nms_args, FLOATS);
