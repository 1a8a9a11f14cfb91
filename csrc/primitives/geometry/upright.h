// The overlap of upright boxes, (x1, y1, x2, y2), in double precision.
#pragma once

#include "runtime/strided.h"

// `offset` has been added to the high edges.
typedef struct {
    dvec low[2], high[2], area;
} upright_lanes;

INLINE upright_lanes as_upright(const dvec fields[4], double offset) {
    upright_lanes b = {{fields[0], fields[1]}, {fields[2] + offset, fields[3] + offset}};
    b.area = (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]);
    return b;
}

INLINE upright_lanes gather_upright(matrix boxes, const isize rows[DLANES], double offset) {
    dvec fields[4];
    UNROLL
    for (int field = 0; field < 4; field++) {
        dvec values = {0};
        UNROLL
        for (int lane = 0; lane < DLANES; lane++)
            values[lane] = *matrix_at(boxes, rows[lane], field);
        fields[field] = values;
    }
    return as_upright(fields, offset);
}

// NaN for a box that is not finite, and for 0 / 0. The divisor is at least `least`.
INLINE dvec upright_overlap(const upright_lanes *a, const upright_lanes *b, bool over_first,
                            double least) {
    dvec sides[2];
    UNROLL
    for (int axis = 0; axis < 2; axis++)
        sides[axis] =
            dvec_max(dvec_min(a->high[axis], b->high[axis]) - dvec_max(a->low[axis], b->low[axis]),
                     (dvec){0});
    const dvec common = sides[0] * sides[1], both = a->area + b->area;
    return common / dvec_max(over_first ? a->area : both - common, dvec_splat(least)) + 0 * both;
}
