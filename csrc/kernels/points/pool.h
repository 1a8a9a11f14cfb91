#pragma once

#include "runtime/dispatch.h"

typedef enum { REDUCE_MAXIMUM, REDUCE_MEAN, REDUCE_SUM } reduction;

// cells, starts and points are a hit_list (see hits.h). The kernels check each index as they
// read it, so any values are safe.
typedef struct {
    tensor cells, starts, points; // (K,), (K + 1,), (hits,) int64
    tensor features;              // (P, C); backward writes its gradient here
    tensor pooled;                // (R, voxels in a box, C); backward reads its gradient here
    tensor argmax;                // (K, C) int32
    reduction reduction;          // backward takes the first two
} pool_args;

DECLARE_KERNEL(pool_forward, pool_args, UP_TO_256_BITS);
DECLARE_KERNEL(pool_argmax, pool_args, UP_TO_256_BITS);
DECLARE_KERNEL(pool_backward, pool_args, UP_TO_256_BITS);
