// A tile of TILE_ROWS by PANEL sums stays in twelve registers while the depth goes by: the left
// factor's elements are broadcast, and meet two vectors of the right. Each panel stays in the
// first-level cache for all the rows. The callers keep the rest within the second level.
#include "primitives/product.h"

enum { PANEL_BYTES = 20 << 10, MOST_DEPTH = PANEL_BYTES / (PANEL * sizeof(real)) };

// Rows beyond the last repeat it, and are not stored.
INLINE void multiply_tile(const product *p, isize row, isize column, range depth, bool adds) {
    const isize rows = imin(TILE_ROWS, p->rows - row), step = p->right.row_stride;
    const real *left[TILE_ROWS];
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++)
        left[i] = p->left.data + (row + imin(i, rows - 1)) * p->left.row_stride;
    const real *right = p->right.data + column / PANEL * p->right.panel_stride + depth.begin * step;
    vec sums[TILE_ROWS][2] = {0};
#pragma GCC unroll 4
    for (isize k = depth.begin; k < depth.end; k++, right += step) {
        const vec low = vec_load(right), high = vec_load(right + LANES);
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            const vec element = vec_splat(left[i][k]);
            sums[i][0] = vec_fma(element, low, sums[i][0]);
            sums[i][1] = vec_fma(element, high, sums[i][1]);
        }
    }
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        if (i >= rows)
            break;
        real *to = p->result.data + (row + i) * p->result.row_stride + column;
        vec_store(to, adds ? vec_load(to) + sums[i][0] : sums[i][0]);
        vec_store(to + LANES, adds ? vec_load(to + LANES) + sums[i][1] : sums[i][1]);
    }
}

void KERNEL(multiply)(const product *given) {
    const product p = *given;
    const isize parts = imax(ceil_div(p.depth, MOST_DEPTH), 1), size = ceil_div(p.depth, parts);
    for (isize part = 0; part < parts; part++) {
        const range depth = clip_range(part * size, (part + 1) * size, p.depth);
        for (isize column = 0; column < p.columns; column += PANEL)
            for (isize row = 0; row < p.rows; row += TILE_ROWS)
                multiply_tile(&p, row, column, depth, p.adds || part > 0);
    }
}
