// A quantity is a function of a pair of boxes, together with its derivatives. Each formula is
// written once in these terms; where only the value is used, the compiler drops the rest.
#pragma once

#include "primitives/geometry/box.h"

// The variables of a box_pair. Sides are half sides, and the second box's follow the first's.
enum { BY_DX, BY_DY, BY_DZ, BY_A, BY_B, BY_DEPTH, BY_ANGLE, PER_BOX = 4, VARIABLES = 11 };

typedef struct {
    dvec value, by[VARIABLES];
} quantity;

// The quantity `value`, whose derivatives are slope_f * f' + slope_g * g'.
INLINE quantity chain(dvec value, dvec slope_f, quantity f, dvec slope_g, quantity g) {
    quantity result = {value};
    UNROLL
    for (int i = 0; i < VARIABLES; i++)
        result.by[i] = slope_f * f.by[i] + slope_g * g.by[i];
    return result;
}

INLINE quantity chain_one(dvec value, dvec slope, quantity f) {
    quantity result = {value};
    UNROLL
    for (int i = 0; i < VARIABLES; i++)
        result.by[i] = slope * f.by[i];
    return result;
}

INLINE quantity sum_of(quantity f, quantity g) {
    return chain(f.value + g.value, dvec_splat(1), f, dvec_splat(1), g);
}

INLINE quantity difference_of(quantity f, quantity g) {
    return chain(f.value - g.value, dvec_splat(1), f, dvec_splat(-1), g);
}

INLINE quantity product_of(quantity f, quantity g) {
    return chain(f.value * g.value, g.value, f, f.value, g);
}

// For 0 <= f <= g, and 0 / 0 is 0.
INLINE quantity fraction_of(quantity f, quantity g) {
    const dvec whole = dvec_max(g.value, dvec_splat(0x1p-900));
    const dvec fraction = dvec_clamp(f.value / whole, (dvec){0}, dvec_splat(1));
    const dvec inverse = 1 / whole;
    return chain(fraction, inverse, f, -fraction * inverse, g);
}

// Sets the derivatives by position and angle from those by p->second, its place and its turn.
INLINE void set_pose_derivatives(quantity *f, const box_pair *p, point by_place, dvec by_turn) {
    const rotation first = p->rotation[0];
    f->by[BY_DX] = by_place.x * first.cos - by_place.y * first.sin;
    f->by[BY_DY] = by_place.x * first.sin + by_place.y * first.cos;
    f->by[BY_ANGLE] = by_place.x * p->second.y - by_place.y * p->second.x - by_turn;
    f->by[BY_ANGLE + PER_BOX] = by_turn;
}

// 1 where a > b and 0 where a < b. A tie, to within `slack`, is a kink and counts by half.
INLINE dvec step(dvec a, dvec b, dvec slack) {
    return dvec_keep(a - b > slack, dvec_splat(0.5)) + dvec_keep(b - a <= slack, dvec_splat(0.5));
}

// Two intervals, [-half1, half1] and [offset - half2, offset + half2].
typedef struct {
    dvec length, by_offset, by_half[2];
} interval_measure;

INLINE interval_measure interval_overlap(dvec half1, dvec half2, dvec offset, dvec slack) {
    const dvec high = offset + half2, low = offset - half2;
    const dvec ends_inside = step(half1, high, slack), starts_inside = step(low, -half1, slack);
    return (interval_measure){dvec_min(half1, high) - dvec_max(-half1, low),
                              ends_inside - starts_inside,
                              {2 - ends_inside - starts_inside, ends_inside + starts_inside}};
}

INLINE interval_measure interval_span(dvec half1, dvec half2, dvec offset, dvec slack) {
    const interval_measure common = interval_overlap(half1, half2, offset, slack);
    return (interval_measure){2 * (half1 + half2) - common.length,
                              -common.by_offset,
                              {2 - common.by_half[0], 2 - common.by_half[1]}};
}

INLINE quantity along_z(interval_measure m) {
    return (quantity){
        m.length,
        {[BY_DZ] = m.by_offset, [BY_DEPTH] = m.by_half[0], [BY_DEPTH + PER_BOX] = m.by_half[1]}};
}
