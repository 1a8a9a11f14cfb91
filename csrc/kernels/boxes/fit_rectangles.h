#pragma once

#include "runtime/dispatch.h"

// A box's angle is put in [lowest, highest]: by half turns with w >= h, or else by quarter turns.
typedef struct {
    tensor points; // (N, 2 P)
    tensor output; // (N, 5) boxes, or (N, 8) their corners
    double lowest, highest;
    bool long_edge;
} fit_rectangles_args;

DECLARE_KERNEL(fit_rectangles, fit_rectangles_args, UP_TO_256_BITS);
