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
    reduction reduction;
} pool_args;

DECLARE_KERNEL(pool_forward, pool_args, UP_TO_256_BITS);
DECLARE_KERNEL(pool_argmax, pool_args, UP_TO_256_BITS);
DECLARE_KERNEL(pool_backward, pool_args, UP_TO_256_BITS);

// The same on a GPU, where each point is in one voxel at most. Forward writes the state for
// backward, and any values in it are safe.
typedef struct {
    tensor starts, points, voxel_of_point; // from sort_by_voxel.h, for the forward pass
    tensor features, pooled;               // (P, C), (V, C)
    int32_t *state; // each point's voxel; each voxel's count; and for maxima (V, C) winners
    reduction reduction;
} scatter_args;

DECLARE_LAUNCHER(scatter_forward, scatter_args, FLOATS);
DECLARE_LAUNCHER(scatter_backward, scatter_args, FLOATS);
