// RoI-aware pooling on a GPU, which finds and pools in one go. A CPU uses hits.h and pool.h.
#pragma once

#include "runtime/dispatch.h"

enum { HOLDER_WORDS = 4 };

// Points, boxes and the voxels of one box each number under 2^31. Forward writes the three tables
// for backward, which only compares and divides by their values, so any are safe.
typedef struct {
    tensor rois, points; // (R, 7) and (P, 3 or more)
    tensor features;     // (P, C); backward writes its gradient here
    tensor pooled;       // (R, X, Y, Z, C); backward reads its gradient here
    isize cap;           // a voxel keeps its first `cap` points
    bool is_mean, z_at_centre;
    double rim;        // see hits.h
    uint32_t *holders; // (P, HOLDER_WORDS), aligned to a row: bit r % 128 says that box r keeps it
    int32_t *counts;   // (R, X, Y, Z)
    // (R, X, Y, Z, C), or for means (R, X, Y, Z) with the last point kept. An empty voxel's are
    // neither written nor read.
    int32_t *winners;
    // mmcv's (R, X, Y, Z, 1 + cap), optional: a count, the points, and zeros. With these, an empty
    // voxel's winners are -1.
    int32_t *lists;
} roiaware_args;

DECLARE_LAUNCHER(roiaware_forward, roiaware_args, FLOATS);
DECLARE_LAUNCHER(roiaware_backward, roiaware_args, FLOATS);

// The gradient from mmcv's tables. STATUS_BAD_INDEX is also for a point that one box has twice.
typedef struct {
    tensor lists, winners;   // (R, V, 1 + cap) for means, and else (R, V, C)
    tensor pooled, features; // the gradients: (R, V, C) is read, and (P, C) written
    bool is_mean;
} listed_gradient_args;

DECLARE_LAUNCHER(listed_gradient, listed_gradient_args, FLOATS);
