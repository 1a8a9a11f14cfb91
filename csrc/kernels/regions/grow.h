#pragma once

#include "runtime/dispatch.h"

// Labelled seeds spread over the pixels of a mask. Label 0 is none, and all are below `labels`.
typedef struct {
    tensor seeds, output; // (H, W) int32
    tensor mask;          // (H, W) bool
    isize labels;
    isize min_area; // a smaller seed is dropped
    // The rest have no data for a plain flood.
    tensor starts;    // (H, W) bool: the pixels of the seeds that spread
    tensor embedding; // (H, W, D): a pixel joins a seed only within `distance` of that seed's mean
    tensor scores;    // (H, W)
    tensor mean_scores; // (labels,)
    double distance;
} grow_args;

DECLARE_KERNEL(grow_regions, grow_args, UP_TO_256_BITS);
