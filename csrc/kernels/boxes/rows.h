// Rows of a matrix to and from vectors, one row to a lane.
#pragma once

#include "primitives/geometry/box.h"
#include "runtime/strided.h"

enum { CORNER_FIELDS = 8 };

// Lanes beyond the last row repeat it.
INLINE void find_rows(const tensor *t, isize first, isize end, real *rows[DLANES]) {
    UNROLL
    for (int lane = 0; lane < DLANES; lane++)
        rows[lane] = tensor_at(t, imin(first + lane, end - 1), 0, 0, 0);
}

INLINE void load_rows(const tensor *t, isize first, isize end, const int count, dvec *fields) {
    real *rows[DLANES];
    find_rows(t, first, end, rows);
    load_fields((const real *const *)rows, t->stride[1], count, fields);
}

INLINE void store_rows(const tensor *t, isize first, isize end, const int count,
                       const dvec *fields) {
    real *rows[DLANES];
    find_rows(t, first, end, rows);
    store_fields(rows, count, fields);
}
