#pragma once

#include "runtime/dispatch.h"

// A target outside [0, C) names no class.
typedef struct {
    tensor input;      // (N, C)
    tensor target;     // (N,) int64
    tensor weight;     // (C,), or no data
    tensor output;     // (N, C), or (N, 1) if `by_row`; backward reads its gradient here
    tensor grad_input; // has data in backward only
    double gamma, alpha;
    bool softmax, by_row; // the softmax loss is always by row
} focal_loss_args;

DECLARE_KERNEL(focal_loss, focal_loss_args, UP_TO_512_BITS);
