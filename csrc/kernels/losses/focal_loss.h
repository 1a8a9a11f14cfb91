#pragma once

#include "runtime/dispatch.h"

// A target outside [0, C) names no class.
typedef struct {
    tensor input;               // (N, C)
    tensor target;              // (N,) int64
    tensor weight;              // (C,), or no data
    tensor output;              // (N, C), or (N, 1) if `by_row`; backward reads its gradient here
    tensor grad_input;          // has data in backward only
    double gamma, alpha, scale; // the last multiplies every loss
    bool softmax, by_row;       // the softmax loss is always by row
    bool checks_targets;        // on a GPU, where that costs a wait
} focal_loss_args;

DECLARE_KERNEL(focal_loss, focal_loss_args, UP_TO_512_BITS);
DECLARE_LAUNCHER(focal_loss, focal_loss_args, FLOATS);

// For the weight's gradient: the sum of losses * upstream over the rows that have each target.
typedef struct {
    tensor losses, upstream; // (N, K)
    tensor target;           // (N,) int64
    tensor sums;             // (C,)
} class_sums_args;

DECLARE_KERNEL(sum_by_class, class_sums_args, UP_TO_512_BITS);
DECLARE_LAUNCHER(sum_by_class, class_sums_args, FLOATS);
