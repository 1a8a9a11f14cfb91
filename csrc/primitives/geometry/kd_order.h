// The order of a k-d tree, for every spatial index here. Splitting by rank, unlike a grid, is not
// upset by outliers or by clusters.
#pragma once

#include "runtime/dispatch.h"
#include "runtime/vector.h"

BUILT_FOR(UP_TO_256_BITS);

typedef struct {
    real at[3]; // finite
    int32_t index;
} kd_item;

// Afterwards each aligned run of `leaf` items, or of any power of two times that, lies close
// together. `spare` is as large as `items`.
void KERNEL(kd_order)(kd_item *items, kd_item *spare, isize count, isize leaf);
