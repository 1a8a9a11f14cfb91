#pragma once

#include "runtime/dispatch.h"

// output[o] = bias + the sum over taps t of features[table[t, o]] times weights[t]
typedef struct {
    tensor features; // (N, C)
    tensor table;    // (T, M); see tables.h
    tensor weights;  // (T, C, O); the gradient kernel writes here
    tensor bias;     // (O,), optional
    tensor output;   // (M, O); the gradient kernel reads the output's gradient here
    bool checks;     // the table, on a GPU, where that costs a wait
} sparse_conv_args;

DECLARE_KERNEL(sparse_conv, sparse_conv_args, UP_TO_512_BITS);
DECLARE_KERNEL(sparse_weight_gradient, sparse_conv_args, UP_TO_512_BITS);
DECLARE_LAUNCHER(sparse_conv, sparse_conv_args, FLOATS);
DECLARE_LAUNCHER(sparse_weight_gradient, sparse_conv_args, FLOATS);
