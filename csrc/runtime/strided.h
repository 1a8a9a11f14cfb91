// Vectorised copies between strided arrays of `real`. A ragged end is covered by a last vector
// that overlaps the one before, so nothing outside either array is touched.
#pragma once

#include "runtime/vector.h"

typedef struct {
    real *data;
    isize row_stride, column_stride;
} matrix;

INLINE matrix as_matrix(const tensor *t) {
    return (matrix){t->data, t->stride[0], t->stride[1]};
}

INLINE real *matrix_at(matrix m, isize row, isize column) {
    return m.data + (row * m.row_stride + column * m.column_stride);
}

INLINE matrix matrix_from(matrix m, isize row, isize column) {
    return (matrix){matrix_at(m, row, column), m.row_stride, m.column_stride};
}

INLINE matrix transposed(matrix m) {
    return (matrix){m.data, m.column_stride, m.row_stride};
}

// Where the first two to four indices lead in a tensor of `real`; pass 0 for the rest.
INLINE real *tensor_at(const tensor *t, isize i, isize j, isize k, isize l) {
    return (real *)t->data +
           (i * t->stride[0] + j * t->stride[1] + k * t->stride[2] + l * t->stride[3]);
}

// `count` indices along an axis, `step` apart. A tensor without data stays so.
INLINE tensor sliced(tensor t, int axis, isize first, isize step, isize count) {
    if (t.data)
        t.data = (real *)t.data + first * t.stride[axis];
    t.stride[axis] *= count > 1 ? step : 1;
    t.shape[axis] = count;
    return t;
}

// A C-contiguous tensor of five axes, with this one's shape.
INLINE tensor dense_like(tensor t, real *data) {
    t.data = data;
    t.stride[4] = 1;
    for (int axis = 3; axis >= 0; axis--)
        t.stride[axis] = t.stride[axis + 1] * t.shape[axis + 1];
    return t;
}

INLINE void zero_row(real *to, isize count) {
    if (count > 0)
        memset(to, 0, (size_t)count * sizeof(real));
}

INLINE void copy_row(real *to, const real *from, isize count) {
    if (count < LANES) {
        vec_store_first(to, 1, count, vec_load_first(from, 1, count));
        return;
    }
    for (isize i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, vec_load(from + i));
    vec_store(to + count - LANES, vec_load(from + count - LANES));
}

// `to` has contiguous rows and `from` contiguous columns, at least LANES of each.
INLINE void copy_transposing(matrix to, matrix from, isize rows, isize columns) {
    for (isize i = 0; i < rows; i += LANES) {
        for (isize j = 0; j < columns; j += LANES) {
            const isize row = imin(i, rows - LANES), column = imin(j, columns - LANES);
            const real *source = from.data + row + column * from.column_stride;
            real *target = to.data + row * to.row_stride + column;
            vec block[LANES];
            UNROLL
            for (int k = 0; k < LANES; k++)
                block[k] = vec_load(source + k * from.column_stride);
            vec_transpose(block);
            UNROLL
            for (int k = 0; k < LANES; k++)
                vec_store(target + k * to.row_stride, block[k]);
        }
    }
}

// As copy_matrix in primitives/copy.h, for the loops whose copies are too small for a call.
INLINE void copy_matrix_inline(matrix to, matrix from, isize rows, isize columns) {
    if (to.column_stride != 1) {
        const isize swapped = rows;
        rows = columns;
        columns = swapped;
        to = transposed(to);
        from = transposed(from);
    }
    if (from.column_stride == 1) {
        for (isize i = 0; i < rows; i++)
            copy_row(matrix_at(to, i, 0), matrix_at(from, i, 0), columns);
    } else if (from.row_stride == 1 && rows >= LANES && columns >= LANES) {
        copy_transposing(to, from, rows, columns);
    } else if (from.column_stride == 2 && columns >= LANES) {
        for (isize i = 0; i < rows; i++) {
            for (isize j = 0; j < columns; j += LANES) {
                const isize column = imin(j, columns - LANES);
                vec_store(to.data + i * to.row_stride + column,
                          vec_load_alternate(from.data + i * from.row_stride + 2 * column));
            }
        }
    } else {
        for (isize i = 0; i < rows; i++)
            for (isize j = 0; j < columns; j += LANES)
                vec_store_first(
                    matrix_at(to, i, j), 1, columns - j,
                    vec_load_first(matrix_at(from, i, j), from.column_stride, columns - j));
    }
}
