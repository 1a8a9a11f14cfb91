// Checks integers on a GPU, and copies them to int32 for the kernels that take no other.
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor wide, narrow; // (N,) int64 and int32
    range allowed;
} narrow_args;

DECLARE_LAUNCHER(narrow_integers, narrow_args, INTEGERS);
