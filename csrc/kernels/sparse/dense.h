// Between the rows of active sites and their cells in a dense array.
#pragma once

#include "kernels/sparse/tables.h"

// A site that is off the grids or given twice is STATUS_BAD_INDEX. On a GPU only forward checks.
typedef struct {
    sparse_table_args sites; // of a kernel that has one tap
    tensor rows, dense;      // (N, C), (B, C, cells). A CPU's forward pass is given zeros.
    bool is_backward;        // and so reads the second
} dense_args;

DECLARE_KERNEL(move_sites, dense_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(move_sites, dense_args, FLOATS);
