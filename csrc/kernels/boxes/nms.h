#pragma once

#include "primitives/geometry/box_view.h"
#include "primitives/suppression/decay.h"
#include "runtime/dispatch.h"

typedef struct {
    const int64_t *indices; // in scratch memory, in the order that was given
    isize count;
} kept_boxes;

typedef struct {
    tensor boxes;        // (N, 4) upright, (N, 5 or 7) rotated, or (N, 8) quadrilaterals
    tensor order;        // (N,) int64: by label and, for hard suppression, then by falling score
    tensor starts_group; // (N,) bool, optional: whether a label in that order is a new one
    double threshold;    // only an IoU above it counts
    double offset;       // added to the sides of upright boxes
    box_view view;       // of rotated boxes, which makes them 2D
    kept_boxes *kept;    // hard
    tensor leaders;      // hard, optional: (N,) int64, each box's suppressor, or itself
    tensor scores;       // soft: (N,) float64, in that order, changed in place
    decay rule;          // soft
} nms_args;

DECLARE_KERNEL(nms, nms_args, UP_TO_256_BITS);

typedef struct {
    tensor values; // (N,)
    enum { NUMBER_FLOAT32, NUMBER_FLOAT64, NUMBER_INT64, NUMBER_UINT64 } type;
} numbers;

// A GPU's hard suppression, which ranks the boxes and tells their labels apart itself.
typedef struct {
    tensor boxes;           // (N, 4) upright, or (N, 5 or 7) rotated
    numbers scores, labels; // the second are optional
    double threshold, offset;
    box_view view;
    tensor keep; // (N,) int64: it begins with the kept indices, by falling score
    isize *kept_count;
} ranked_nms_args;

DECLARE_LAUNCHER(ranked_nms, ranked_nms_args, FLOATS);
