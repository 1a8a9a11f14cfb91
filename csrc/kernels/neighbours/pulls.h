// The gradient of distances between queries and the points that they matched. Each match pulls on
// its query, and as much the other way on its point.
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor points, queries;   // (B, N, D), (B, M, D)
    tensor matches, upstream; // (B, M, K). The first are int32, and negative for none.
    tensor squares;           // (B, M, K) if the distances were their roots, and else no data
    tensor addend;            // (B, M, D), optional: added to `on_queries`
    tensor on_points;         // (B, M, K, D), optional: to be summed by match
    tensor on_queries;        // (B, M, D), optional
} pulls_args;

DECLARE_KERNEL(find_pulls, pulls_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(find_pulls, pulls_args, FLOATS);
