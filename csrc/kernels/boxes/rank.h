#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor scores; // (N,)
    tensor order;  // (N,) int64: the indices by falling score, with ties by lower index
    bool *has_nan;
} rank_args;

DECLARE_KERNEL(rank_scores, rank_args, UP_TO_256_BITS);
