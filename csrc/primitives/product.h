// The one matrix product. BLAS would add a dependency, a second thread pool, and bits that change
// with the thread count.
#pragma once

#include "runtime/dispatch.h"
#include "runtime/strided.h"

BUILT_FOR(UP_TO_512_BITS);

enum { TILE_ROWS = 6, PANEL = 2 * LANES };

// The right factor, in panels of PANEL columns. Element (k, j) is at
// data[j / PANEL * panel_stride + k * row_stride + j % PANEL], and the last panel is whole.
typedef struct {
    const real *data;
    isize row_stride, panel_stride;
} panels;

// A row length for a right factor that is stored by rows. It is whole panels and an odd number of
// cache lines, so that the rows of a panel do not evict each other.
INLINE isize spread_row(isize columns) {
    const isize unit = imax(CACHE_LINE / sizeof(real), PANEL);
    return (ceil_div(columns, unit) | 1) * unit;
}

// `result` has contiguous rows, with room for whole panels.
typedef struct {
    matrix left;
    panels right;
    matrix result;
    isize rows, columns, inner;
    bool adds;  // to the result, in place of overwriting it
    bool trims; // the last panel to one vector, if that covers the columns
    const int32_t *left_rows, *result_rows; // optional, both or none: which rows take part
} product;

// On the calling thread. An element's bits depend only on its row, its column and `inner`.
void KERNEL(multiply)(const product *p);

// Writes `inner` rows of a right factor, from [row][column], as panels that start at `to`.
void KERNEL(pack_panels)(real *to, isize panel_stride, matrix from, isize inner, isize columns);

INLINE panels packed_panels(const real *data, isize panel_stride) {
    return (panels){data, PANEL, panel_stride};
}

// A right factor that is stored by rows.
INLINE panels panels_by_rows(const real *data, isize row_stride) {
    return (panels){data, row_stride, PANEL};
}
