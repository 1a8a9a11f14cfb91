// The convex hull of one set of points.
#pragma once

#include "runtime/dispatch.h"
#include "runtime/strided.h"

BUILT_FOR(UP_TO_256_BITS);

typedef struct {
    double x, y;
    isize index;
} vertex;

// Reads a row of x, y, x, y, ... Returns whether all are finite.
INLINE bool read_vertices(matrix sets, isize row, isize count, vertex *vertices) {
    double zero = 0;
    for (isize k = 0; k < count; k++) {
        vertices[k] = (vertex){*matrix_at(sets, row, 2 * k), *matrix_at(sets, row, 2 * k + 1), k};
        zero += 0 * vertices[k].x + 0 * vertices[k].y;
    }
    return zero == 0;
}

// Sorts the finite `points`, of which there is at least one, and returns the size of the hull. It
// starts at the least x and then y, turns x towards y, and has no straight corners. Of equal points
// it has the lowest index. `hull` has room for twice the points.
isize KERNEL(convex_hull)(vertex *points, isize count, vertex *hull);
