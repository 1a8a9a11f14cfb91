#pragma once

#include "runtime/dispatch.h"

// Row i of the output joins the coordinates and features of point indices[i]. An index that
// names no point, such as -1, gives zeros.
typedef struct {
    tensor points, features; // (P, 3), (P, C)
    tensor indices;          // (S,) int64
    tensor output;           // (S, 3 + C)
} gather_points_args;

DECLARE_KERNEL(gather_points, gather_points_args, UP_TO_256_BITS);
