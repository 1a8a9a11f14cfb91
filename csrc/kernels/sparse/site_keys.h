// A site's coordinates are packed into the bits of one key, and the keys are sorted. Nothing has
// the size of the grid. The coordinates are read here, once, and all later steps use the keys.
#pragma once

#include "kernels/sparse/tables.h"
#include "primitives/radix.h"

BUILT_FOR(ONE_COPY);

enum { KEY_BITS = 62, SENTINELS = 3 };

// The last axis has the lowest bits, and the batch index all above the first axis.
typedef struct {
    isize axes;
    int widths[MOST_SPARSE_AXES], shifts[MOST_SPARSE_AXES], batch_shift;
} key_layout;

key_layout layout_of(const sparse_table_args *args, bool of_output);

static inline isize position_in(uint64_t key, const key_layout *layout, isize axis) {
    return (isize)(key >> layout->shifts[axis] & (((uint64_t)1 << layout->widths[axis]) - 1));
}

typedef struct {
    const keyed *items; // by rising key, and then SENTINELS keys above all
    isize count;
    key_layout layout;
} sorted_sites;

status sort_sites(const sparse_table_args *args, sorted_sites *sites, scratch *memory);
