#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor input;                 // (N, C, H, W)
    tensor flow;                  // (N, 2, H, W): dx, then dy, in pixels
    tensor output;                // (N, C, H, W); backward reads its gradient here
    tensor grad_input, grad_flow; // backward only; one that is not needed has no data
} flow_warp_args;

DECLARE_KERNEL(flow_warp_forward, flow_warp_args, UP_TO_512_BITS);
DECLARE_KERNEL(flow_warp_backward, flow_warp_args, UP_TO_512_BITS);
