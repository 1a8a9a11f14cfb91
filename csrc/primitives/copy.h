#pragma once

#include "runtime/dispatch.h"
#include "runtime/strided.h"

BUILT_FOR(UP_TO_512_BITS);

// Transposes by vectors where the strides call for it. `to` must be contiguous along one axis.
#define copy_matrix KERNEL(copy_matrix)
void copy_matrix(matrix to, matrix from, isize rows, isize columns);
