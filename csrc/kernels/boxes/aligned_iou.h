#pragma once

#include "runtime/dispatch.h"

// opsc/_ops/boxes/iou.py lists these in the same order.
typedef enum {
    MEASURE_IOU,
    MEASURE_IOF,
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
} aligned_iou_args;

DECLARE_KERNEL(aligned_iou_forward, aligned_iou_args, UP_TO_256_BITS);
DECLARE_KERNEL(aligned_iou_backward, aligned_iou_args, UP_TO_256_BITS);
