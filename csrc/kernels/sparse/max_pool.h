#pragma once

#include "runtime/dispatch.h"

// A NaN propagates. With `winning_taps` the first maximum takes the gradient, and without them
// every input that equals the maximum does.
typedef struct {
    tensor features;      // (N, C)
    tensor table;         // (T, M); for the gradient, its inverse (T, N)
    tensor maxima, grads; // for the gradient: the output and its gradient, both (M, C)
    tensor result;        // (M, C), or the gradient (N, C)
    tensor winning_taps;  // (M, C) real, optional: the forward pass writes it
    double initial;       // the result of a site without inputs
    bool has_initial;     // it competes with the inputs too
    bool checks;          // the table, on a GPU, where that costs a wait
} sparse_pool_args;

DECLARE_KERNEL(sparse_max_pool, sparse_pool_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(sparse_max_pool, sparse_pool_args, FLOATS);
