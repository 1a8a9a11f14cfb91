#pragma once

#include "primitives/geometry/box_view.h"
#include "primitives/geometry/overlap_kind.h"
#include "runtime/dispatch.h"

typedef struct {
    tensor boxes1, boxes2; // (M, 5 or 7), (K, the same)
    tensor output;         // (M, K)
    overlap_kind kind;
    box_view view;
    bool z_at_centre;
} pairwise_iou_args;

DECLARE_KERNEL(pairwise_iou, pairwise_iou_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(pairwise_iou, pairwise_iou_args, FLOATS);
