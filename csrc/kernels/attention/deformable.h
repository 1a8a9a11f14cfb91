#pragma once

#include "runtime/dispatch.h"

// K counts the points of all L levels.
typedef struct {
    tensor value;     // (B, S, heads * D)
    tensor levels;    // (L, 3) int64: height, width, first pixel
    tensor locations; // (B, Q, heads, K, 2): x, then y, from 0 to 1
    tensor weights;   // (B, Q, heads, K)
    tensor output;    // (B, Q, heads, D); backward reads its gradient here
    tensor grad_value, grad_locations, grad_weights;
} deformable_attention_args;

DECLARE_KERNEL(deformable_attention_forward, deformable_attention_args, UP_TO_256_BITS);
DECLARE_KERNEL(deformable_attention_backward, deformable_attention_args, UP_TO_256_BITS);
