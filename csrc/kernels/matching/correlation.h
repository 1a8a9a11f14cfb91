#pragma once

#include "runtime/dispatch.h"

// The options along one image axis. The patch and output sizes are those of the output tensor.
typedef struct {
    isize kernel, stride, padding, dilation, patch_dilation, offset;
} correlation_axis;

typedef struct {
    tensor input1, input2; // (N, C, H, W)
    tensor output;       // (N, patch height, patch width, oH, oW); backward reads its gradient here
    tensor grad1, grad2; // backward only; one that is not needed has no data
    correlation_axis axes[2];
    double scale;
} correlation_args;

DECLARE_KERNEL(correlation_forward, correlation_args, UP_TO_512_BITS);
DECLARE_KERNEL(correlation_backward, correlation_args, UP_TO_512_BITS);
DECLARE_LAUNCHER(correlation_forward, correlation_args, FLOATS);
DECLARE_LAUNCHER(correlation_backward, correlation_args, FLOATS);
