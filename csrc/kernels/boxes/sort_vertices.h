#pragma once

#include "runtime/dispatch.h"

enum { CANDIDATES = 24, CORNER_CANDIDATES = 8, MAX_VERTICES = 8 };

typedef struct {
    tensor vertices; // (N, CANDIDATES, 2)
    tensor mask;     // (N, CANDIDATES) bool
    tensor counts;   // (N,) float64: how many of each mask are set, or the call fails
    tensor output;   // (N, MAX_VERTICES + 1) int32
} sort_vertices_args;

DECLARE_KERNEL(sort_vertices, sort_vertices_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(sort_vertices, sort_vertices_args, FLOATS);
