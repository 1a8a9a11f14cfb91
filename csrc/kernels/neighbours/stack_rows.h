// Turns indices within stacked clouds into rows of the whole stack, for grouping.
#pragma once

#include "primitives/clouds.h"

typedef struct {
    tensor indices; // (M, S) int64: -1 for none
    cloud_sizes of_features, of_indices;
    isize features; // rows in all
    tensor rows;    // (M, S) int64
    bool checks;    // on a GPU, where that costs a wait
} stack_rows_args;

enum { NO_ROW = -1, BAD_ROW = -2 };

// An empty cloud's groups hold 0, which names no row there.
static inline int64_t row_in_stack(int64_t index, range cloud) {
    if (index < -1 || index >= imax(range_size(cloud), 1))
        return BAD_ROW;
    return index < 0 || range_size(cloud) == 0 ? NO_ROW : cloud.begin + index;
}

DECLARE_KERNEL(stack_rows, stack_rows_args, ONE_COPY);
DECLARE_LAUNCHER(stack_rows, stack_rows_args, INTEGERS);
