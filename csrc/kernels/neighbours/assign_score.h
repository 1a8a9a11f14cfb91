#pragma once

#include "runtime/dispatch.h"

// Slot s weighs the M rows of points[neighbours[s]] - centres[firsts[s]] by its scores, and sums
// them or takes their maximum. A slot with an index that names no point is 0.
typedef struct {
    tensor scores;             // (B, S, M)
    tensor points, centres;    // (B, N, M, O)
    tensor neighbours, firsts; // (B, S) int64
    bool takes_maximum;
    tensor output;                                 // (B, O, S); backward reads its gradient here
    tensor grad_scores, grad_points, grad_centres; // each optional
} assign_score_args;

DECLARE_KERNEL(assign_score_forward, assign_score_args, UP_TO_256_BITS);
DECLARE_KERNEL(assign_score_backward, assign_score_args, UP_TO_256_BITS);
