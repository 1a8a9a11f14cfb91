// The sites' keys, sorted. Nothing has the size of the grid. The coordinates are read here, once,
// and all later steps use the keys.
#pragma once

#include "kernels/sparse/key_layout.h"

BUILT_FOR(ONE_COPY);

enum { SENTINELS = 3 };

typedef struct {
    const keyed *items; // by rising key, and then SENTINELS keys above all
    isize count;
    key_layout layout;
} sorted_sites;

status sort_sites(const sparse_table_args *args, sorted_sites *sites, scratch *memory);
