// A neighbour table is int32 (taps, output sites): the input site under each tap, or -1. Taps go
// along the kernel's rows. A site that is off the grid or given twice is STATUS_BAD_INDEX.
#pragma once

#include "runtime/dispatch.h"

enum { MOST_SPARSE_AXES = 4, TAP_BITS = 20 };

typedef struct {
    isize size, output_size, kernel, stride, padding, dilation;
} sparse_axis;

// In scratch memory. A GPU gives the caller the two arrays instead.
typedef struct {
    isize count;
    int32_t *coordinates, *table;
} reached_sites;

typedef struct {
    tensor coordinates; // (N, 1 + axes) int32: the batch index first
    sparse_axis axes[MOST_SPARSE_AXES];
    isize taps; // at most 2^TAP_BITS
    bool transposed;
    tensor table;          // submanifold
    reached_sites *result; // otherwise, in lexicographic order
    tensor output_grid;    // (axes,) int32, beside it
} sparse_table_args;

DECLARE_KERNEL(submanifold_table, sparse_table_args, ONE_COPY);
DECLARE_KERNEL(reach_sites, sparse_table_args, ONE_COPY);
DECLARE_LAUNCHER(submanifold_table, sparse_table_args, INTEGERS);
DECLARE_LAUNCHER(reach_sites, sparse_table_args, INTEGERS);

// An input that one tap lists twice is STATUS_BAD_INDEX.
typedef struct {
    tensor table, inverse; // (taps, outputs), (taps, inputs)
    bool checks;           // on a GPU, where that costs a wait
} invert_table_args;

DECLARE_KERNEL(invert_table, invert_table_args, ONE_COPY);
DECLARE_LAUNCHER(invert_table, invert_table_args, INTEGERS);
