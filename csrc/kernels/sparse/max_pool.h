#pragma once

#include "runtime/dispatch.h"

// The maximum starts at `initial`, and a NaN propagates. Every input that equals it gets its
// gradient.
typedef struct {
    tensor features;      // (N, C)
    tensor table;         // (T, M); for the gradient, its inverse (T, N)
    tensor maxima, grads; // for the gradient: the output and its gradient, both (M, C)
    tensor result;        // (M, C), or the gradient (N, C)
    double initial;
} sparse_pool_args;

DECLARE_KERNEL(sparse_max_pool, sparse_pool_args, UP_TO_256_BITS);
