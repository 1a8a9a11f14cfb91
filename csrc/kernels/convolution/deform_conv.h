#pragma once

#include "runtime/dispatch.h"

typedef struct {
    isize kernel, stride, padding, dilation, outputs;
} convolution_axis;

// P counts the output's positions, T the kernel's taps and G the deformable groups.
typedef struct {
    tensor input;  // (N, C, H, W)
    tensor offset; // (N, G * T * 2, P): y, then x. Without data, each tap reads one pixel.
    tensor mask;   // (N, G * T, P), or no data
    tensor weight; // (O, C / groups, T)
    tensor bias;   // (O,), or no data
    tensor active; // (N, P) bool, or no data. Only without an offset: other positions are 0.
    tensor output; // (N, O, P); backward reads its gradient here
    tensor grad_input, grad_offset, grad_mask, grad_weight;
    convolution_axis axes[2];
    isize groups, deform_groups;
} deform_conv_args;

DECLARE_KERNEL(deform_conv_forward, deform_conv_args, UP_TO_512_BITS);
DECLARE_KERNEL(deform_conv_backward, deform_conv_args, UP_TO_512_BITS);
DECLARE_LAUNCHER(deform_conv_forward, deform_conv_args, HALVES_TOO);
DECLARE_LAUNCHER(deform_conv_backward, deform_conv_args, HALVES_TOO);
