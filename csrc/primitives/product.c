// A tile of TILE_ROWS by PANEL sums stays in twelve registers along the inner axis: the left
// factor's elements are broadcast, and meet two vectors of the right. Each panel stays in the
// first-level cache for all the rows. The callers keep the rest within the second level.
#include "primitives/product.h"

#include "primitives/copy.h"

// Not from budgets.h, as it decides the order of the sums.
enum { PANEL_BYTES = 20 << 10, MOST_INNER = PANEL_BYTES / (PANEL * sizeof(real)) };

// Rows beyond the last repeat it, and are not stored.
INLINE void multiply_tile(const product *p, isize row, isize column, range inner, bool adds,
                          const int vecs) {
    const isize rows = imin(TILE_ROWS, p->rows - row), step = p->right.row_stride;
    const real *left[TILE_ROWS];
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        const isize own = row + imin(i, rows - 1);
        left[i] = matrix_at(p->left, p->left_rows ? p->left_rows[own] : own, inner.begin);
    }
    const real *right = p->right.data + column / PANEL * p->right.panel_stride + inner.begin * step;
    vec sums[TILE_ROWS][2] = {0};
#pragma GCC unroll 2
    for (isize k = 0, count = range_size(inner); count > 0; count--) {
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            const vec element = vec_splat(left[i][k]);
            UNROLL
            for (isize v = 0; v < vecs; v++)
                sums[i][v] = vec_fma(element, vec_load(right + v * LANES), sums[i][v]);
        }
        k += p->left.column_stride;
        right += step;
    }
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        if (i >= rows)
            break;
        const isize own = p->result_rows ? p->result_rows[row + i] : row + i;
        real *to = p->result.data + own * p->result.row_stride + column;
        UNROLL
        for (isize v = 0; v < vecs; v++)
            vec_store(to + v * LANES, adds ? vec_load(to + v * LANES) + sums[i][v] : sums[i][v]);
    }
}

void KERNEL(multiply)(const product *given) {
    const product p = *given;
    const isize parts = imax(ceil_div(p.inner, MOST_INNER), 1), size = ceil_div(p.inner, parts);
    for (isize part = 0; part < parts; part++) {
        const range inner = clip_range(part * size, (part + 1) * size, p.inner);
        for (isize column = 0; column < p.columns; column += PANEL) {
            if (p.trims && p.columns - column <= LANES)
                for (isize row = 0; row < p.rows; row += TILE_ROWS)
                    multiply_tile(&p, row, column, inner, p.adds || part > 0, 1);
            else
                for (isize row = 0; row < p.rows; row += TILE_ROWS)
                    multiply_tile(&p, row, column, inner, p.adds || part > 0, 2);
        }
    }
}

void KERNEL(pack_panels)(real *to, isize panel_stride, matrix from, isize inner, isize columns) {
    for (isize first = 0; first < columns; first += PANEL, to += panel_stride) {
        if (columns - first < PANEL)
            zero_row(to, inner * PANEL);
        copy_matrix((matrix){to, PANEL, 1}, matrix_from(from, 0, first), inner,
                    imin(PANEL, columns - first));
    }
}
