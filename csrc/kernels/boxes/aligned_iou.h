#pragma once

#include "primitives/geometry/overlap_kind.h"
#include "runtime/dispatch.h"

typedef enum {
    MEASURE_IOU = OVERLAP_IOU, // so that one option serves aligned pairs and all pairs
    MEASURE_IOF = OVERLAP_OVER_FIRST,
    LOSS_LINEAR,
    LOSS_LOG,
    LOSS_SQUARE,
    LOSS_GIOU,
    LOSS_DIOU,
    MEASURE_COUNT,
} pair_measure;

// Two leading axes let a column of boxes broadcast against a row without a copy.
typedef struct {
    tensor boxes[2]; // (A, B, 5 or 7)
    tensor output;   // (A, B); backward reads its gradient here
    tensor grads[2]; // backward only; one that is not needed has no data
    pair_measure measure;
    bool z_at_centre;
    bool is_mirrored; // forward only: the angles are negated
} aligned_iou_args;

DECLARE_KERNEL(aligned_iou_forward, aligned_iou_args, UP_TO_256_BITS);
DECLARE_KERNEL(aligned_iou_backward, aligned_iou_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(aligned_iou_forward, aligned_iou_args, FLOATS);
DECLARE_LAUNCHER(aligned_iou_backward, aligned_iou_args, FLOATS);
