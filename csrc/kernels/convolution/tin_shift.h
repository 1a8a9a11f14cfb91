#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor input, output; // (N, T, G, the channels of a group, pixels)
    tensor shifts;        // (N, G) int32
    bool backward;        // shifts the other way
} tin_shift_args;

DECLARE_KERNEL(tin_shift, tin_shift_args, UP_TO_256_BITS);
