// The overlap of upright boxes, (x1, y1, x2, y2), in double precision.
#pragma once

#include "primitives/geometry/box.h"
#include "runtime/strided.h"

// `offset` has been added to the high edges.
typedef struct {
    dvec low[2], high[2], area;
    dvec nan_unless_finite; // for float64, whose areas may overflow
} upright_lanes;

INLINE upright_lanes as_upright(const dvec fields[4], double offset) {
    upright_lanes b = {{fields[0], fields[1]}, {fields[2] + offset, fields[3] + offset}};
    b.area = (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]);
    if (REAL_BITS == 64)
        b.nan_unless_finite = (0 * fields[0] + 0 * fields[1]) + (0 * fields[2] + 0 * fields[3]);
    return b;
}

INLINE upright_lanes gather_upright(matrix boxes, const isize rows[DLANES], double offset) {
    _Static_assert(4 % DLANES == 0, "a box is whole vectors");
    dvec fields[4];
    if (boxes.column_stride == 1) {
        UNROLL
        for (int field = 0; field < 4; field += DLANES) {
            UNROLL
            for (int lane = 0; lane < DLANES; lane++)
                fields[field + lane] = dvec_load_reals(matrix_at(boxes, rows[lane], field));
            dvec_transpose(fields + field);
        }
        return as_upright(fields, offset);
    }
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

// An IoU above t needs a common width above t times either box's. The boxes then still touch when
// each has lost t / 2 of its width at both ends, which spares most pairs in a crowd. The edges of
// a box that is not finite or has no area become NaN.
INLINE void shrink_to_core(upright_lanes *b, double threshold) {
    const double share = threshold < 0 ? -INFINITY : 0.499 * lesser(threshold, 1);
    const dvec sides[2] = {b->high[0] - b->low[0], b->high[1] - b->low[1]};
    const dvec_mask takes_part =
        (sides[0] > 0) & (sides[1] > 0) & (sides[0] < INFINITY) & (sides[1] < INFINITY);
    UNROLL
    for (int axis = 0; axis < 2; axis++) {
        const dvec cut = dvec_select(takes_part, share * sides[axis], dvec_splat(NAN));
        b->low[axis] += cut;
        b->high[axis] -= cut;
    }
}

INLINE dvec common_side(const upright_lanes *a, const upright_lanes *b, int axis) {
    return dvec_max(dvec_min(a->high[axis], b->high[axis]) - dvec_max(a->low[axis], b->low[axis]),
                    (dvec){0});
}

// For float64 boxes whose areas leave the range of a double. Powers of two change no rounding.
static inline dvec rescaled_overlap(const upright_lanes *a, const upright_lanes *b,
                                    bool over_first) {
    dvec areas[2] = {dvec_splat(1), dvec_splat(1)}, common = dvec_splat(1);
    for (int axis = 0; axis < 2; axis++) { // halved, because a whole side may overflow
        const dvec halves[2] = {0.5 * a->high[axis] - 0.5 * a->low[axis],
                                0.5 * b->high[axis] - 0.5 * b->low[axis]};
        const dvec scale = normalising_scale(dvec_max(halves[0], halves[!over_first]));
        common *= scale * (0.5 * dvec_min(a->high[axis], b->high[axis]) -
                           0.5 * dvec_max(a->low[axis], b->low[axis]));
        areas[0] *= scale * halves[0];
        areas[1] *= scale * halves[1];
    }
    return dvec_keep(common > 0, common / (over_first ? areas[0] : areas[0] + areas[1] - common));
}

// 0 unless the boxes share some area, and NaN if one is not finite. The divisor is at least
// `least`.
INLINE dvec upright_overlap(const upright_lanes *a, const upright_lanes *b, bool over_first,
                            double least) {
    const dvec width = common_side(a, b, 0), height = common_side(a, b, 1), common = width * height;
    const dvec whole = over_first ? a->area : a->area + b->area - common;
    if (REAL_BITS == 32) // in double, a finite box's area neither overflows nor falls below DBL_MIN
        return common / dvec_max(whole, dvec_splat(least > 0 ? least : DBL_MIN)) +
               0 * (a->area + b->area);
    dvec overlap = dvec_keep(common > 0, common / dvec_max(whole, dvec_splat(least)));
    const dvec_mask extreme =
        (width > 0) & (height > 0) & ~((common + least > DBL_MIN) & (whole <= DBL_MAX));
    if (dvec_bits(extreme))
        overlap = dvec_select(extreme, rescaled_overlap(a, b, over_first), overlap);
    return overlap + (a->nan_unless_finite + b->nan_unless_finite);
}
