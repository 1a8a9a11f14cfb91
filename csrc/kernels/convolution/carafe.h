#pragma once

#include "runtime/dispatch.h"

// Each group of channels comes as an image of its own.
typedef struct {
    tensor features; // (N, C, H, W)
    tensor masks;    // (N, side * side, scale * H, scale * W)
    tensor output;   // (N, C, scale * H, scale * W); backward reads its gradient here
    tensor grad_features, grad_masks;
    isize side, scale;
} carafe_args;

DECLARE_KERNEL(carafe_forward, carafe_args, UP_TO_512_BITS);
DECLARE_KERNEL(carafe_backward, carafe_args, UP_TO_512_BITS);
