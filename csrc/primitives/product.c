// A tile of sums stays in registers along the inner axis: TILE_ROWS elements of the left factor are
// broadcast, and meet one panel of the right, or two with 32 registers. Those panels serve all the
// rows in turn. The callers keep the rest within the second-level cache.
#include "primitives/product.h"

#include "primitives/copy.h"

enum {
    MOST_VECS = VECTOR_BYTES == 64 ? 4 : 2,
    MOST_INNER = 320, // not from budgets.h, as it decides the order of the sums
};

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
    const isize next_panel = p->right.panel_stride;
    vec sums[TILE_ROWS][MOST_VECS] = {0};
#pragma GCC unroll 2
    for (isize k = 0, count = range_size(inner); count > 0; count--) {
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            const vec element = vec_splat(left[i][k]);
            UNROLL
            for (isize v = 0; v < vecs; v++)
                sums[i][v] = vec_fma(element, vec_load(right + v / 2 * next_panel + v % 2 * LANES),
                                     sums[i][v]);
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
            if (MOST_VECS == 4 && p.columns - column > PANEL + p.trims * LANES) {
                for (isize row = 0; row < p.rows; row += TILE_ROWS)
                    multiply_tile(&p, row, column, inner, p.adds || part > 0, MOST_VECS);
                column += PANEL;
            } else if (p.trims && p.columns - column <= LANES)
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
