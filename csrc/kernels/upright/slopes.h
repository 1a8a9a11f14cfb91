// The gradient of upright overlaps, for either processor. Flush edges share their slope.
#pragma once

#include "kernels/upright/bbox_overlaps.h"
#include "primitives/geometry/upright.h"

// 1 where `edge` is the lower of the two, and a half for a tie.
INLINE dvec share_of(dvec edge, dvec other) {
    return dvec_keep(edge <= other, dvec_select(edge < other, dvec_splat(1), dvec_splat(0.5)));
}

// A bit for each lane. A box that is not finite counts too, as its overlaps are NaN.
INLINE unsigned may_overlap(const upright_lanes *a, const upright_lanes *b) {
    return dvec_bits(((common_side(a, b, 0) > 0) & (common_side(a, b, 1) > 0)) |
                     ~(dvec_abs(a->area + b->area) < INFINITY));
}

// Adds the pair's part of the gradient of its first or second box to `sums`: x1, y1, x2 and y2.
INLINE void add_slopes(const bbox_overlaps_args *args, const upright_lanes *own,
                       const upright_lanes *other, bool is_second, dvec upstream, dvec sums[4]) {
    const upright_lanes first = is_second ? *other : *own, second = is_second ? *own : *other;
    const dvec_real rounded = __builtin_convertvector(
        upright_overlap(&first, &second, args->over_first, args->offset), dvec_real);
    const dvec overlap = __builtin_convertvector(rounded, dvec);
    const dvec_mask counts = overlap != 0;
    const dvec sides[2] = {common_side(own, other, 0), common_side(own, other, 1)};
    const dvec common = sides[0] * sides[1];
    const dvec whole = args->over_first ? first.area : first.area + second.area - common;
    const dvec divisor = dvec_max(dvec_splat(args->offset), whole);
    const dvec by_whole = dvec_keep(whole >= args->offset, -common / divisor);
    const dvec by_common = args->over_first ? dvec_splat(1) : 1 - by_whole;
    const dvec by_area = args->over_first && is_second ? (dvec){0} : by_whole;
    const dvec scale = upstream / divisor + 0 * overlap; // NaN for a box that is not finite
    UNROLL
    for (int axis = 0; axis < 2; axis++) {
        const dvec inner = by_common * sides[1 - axis];
        const dvec outer = by_area * (own->high[1 - axis] - own->low[1 - axis]);
        const dvec low = share_of(other->low[axis], own->low[axis]) * inner + outer;
        const dvec high = share_of(own->high[axis], other->high[axis]) * inner + outer;
        sums[axis] -= dvec_keep(counts, low * scale);
        sums[2 + axis] += dvec_keep(counts, high * scale);
    }
}

// The boxes of one set, with the upstream gradient as [own box][other box].
typedef struct {
    tensor own, others;
    matrix upstream;
    isize pairs_each;
    real *gradient;
    bool is_second;
} box_side;

static inline box_side side_of(const bbox_overlaps_args *args, bool is_second) {
    const matrix all = as_matrix(&args->output);
    const tensor *others = is_second ? &args->boxes1 : &args->boxes2;
    return (box_side){is_second ? args->boxes2 : args->boxes1,
                      *others,
                      args->aligned ? (matrix){all.data, all.column_stride, 0}
                      : is_second   ? transposed(all)
                                    : all,
                      args->aligned ? 1 : others->shape[0],
                      args->grads[is_second].data,
                      is_second};
}
