#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor input;                   // (N, C, H, W)
    tensor coords;                  // (N, 2, rows, columns): x, then y, in pixels
    tensor output;                  // (N, C, rows, columns); backward reads its gradient here
    tensor grad_input, grad_coords; // backward only; one that is not needed has no data
    bool relative;                  // the coordinates are a flow, from each point's own position
    bool border;
} sample_bilinear_args;

DECLARE_KERNEL(sample_bilinear_forward, sample_bilinear_args, UP_TO_512_BITS);
DECLARE_KERNEL(sample_bilinear_backward, sample_bilinear_args, UP_TO_512_BITS);
DECLARE_LAUNCHER(sample_bilinear_forward, sample_bilinear_args, FLOATS);
DECLARE_LAUNCHER(sample_bilinear_backward, sample_bilinear_args, FLOATS);
