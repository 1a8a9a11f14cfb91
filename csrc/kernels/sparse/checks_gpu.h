// The checks of tables and of sites on a GPU. Each gives a status word for its caller to await, and
// for the next kernel to read.
#pragma once

#include "kernels/sparse/tables.h"
#include "runtime/gpu/kernel.h"

// Each entry must be -1, or below `inputs`.
const int32_t *check_table(gpu *device, const tensor *table, isize inputs);
// Each site must be on one of `batches` grids, and distinct.
const int32_t *check_sites(gpu *device, const sparse_table_args *args, isize batches);

INLINE bool is_bad_entry(int32_t entry, isize inputs) {
    return (uint32_t)entry + 1 > (uint32_t)inputs;
}

INLINE int32_t entry_at(const tensor *table, isize tap, isize site) {
    return ((const int32_t *)table->data)[tap * table->stride[0] + site * table->stride[1]];
}
