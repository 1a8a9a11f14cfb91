#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor input1, input2;            // (N, C, H, W), (N, C, H2, W2)
    tensor coords;                    // (N, 2, H, W): x, then y, in input2's pixels
    tensor output;                    // (N, 2r + 1, 2r + 1, H, W); backward reads its gradient here
    tensor grad1, grad2, grad_coords; // backward only; one that is not needed has no data
} correlation_lookup_args;

DECLARE_KERNEL(correlation_lookup_forward, correlation_lookup_args, UP_TO_512_BITS);
DECLARE_KERNEL(correlation_lookup_backward, correlation_lookup_args, UP_TO_512_BITS);
