// What all pairs and NMS need of rotated boxes, on either processor: bounds that reject far pairs,
// and the exact overlap.
#pragma once

#include "primitives/geometry/box_view.h"
#include "primitives/geometry/intersection.h"
#include "primitives/geometry/overlap_kind.h"

INLINE box_lanes load_viewed(const real *const rows[DLANES], isize stride, isize fields,
                             box_view view) {
    box_lanes b = load_boxes(rows, stride, fields == FIELDS_3D);
    if (view == VIEW_MIRRORED)
        b.sin = -b.sin;
    if (view == VIEW_UNTURNED)
        b.cos = dvec_splat(1), b.sin = (dvec){0};
    if (is_flat(view))
        b.z = b.depth = (dvec){0};
    return b;
}

// With room to round them to `real`. They are infinite for a box that is not finite.
INLINE void bound_boxes(const box_lanes *b, bool is_3d, dvec low[2], dvec high[2]) {
    const point extent = half_extent(
        &(rectangle){.cos = b->cos, b->sin, 0.5 * dvec_abs(b->w), 0.5 * dvec_abs(b->h)});
    const dvec_mask finite = nan_unless_finite(b, is_3d) == 0;
    const dvec centre[2] = {b->x, b->y}, half[2] = {extent.x, extent.y}, all = dvec_splat(INFINITY);
    UNROLL
    for (int axis = 0; axis < 2; axis++) {
        const dvec slack = (dvec_abs(centre[axis]) + 4 * half[axis]) * REAL_EPSILON + REAL_MIN;
        low[axis] = dvec_select(finite, centre[axis] - (half[axis] + slack), -all);
        high[axis] = dvec_select(finite, centre[axis] + (half[axis] + slack), all);
    }
}

INLINE dvec overlap_of_boxes(const box_lanes *first, const box_lanes *second, overlap_kind kind,
                             bool is_3d, bool z_at_centre) {
    box_pair p = pair_up(first, second, is_3d);
    if (is_3d && !z_at_centre)
        lift_to_centres(&p);
    const quantity common = intersection_of(&p, is_3d);
    if (kind == OVERLAP_AREA)
        return common.value / p.scale / p.scale + p.nan_if_invalid;
    const quantity whole =
        kind == OVERLAP_IOU ? union_of(&p, common, is_3d) : size_of(&p, 0, is_3d);
    return fraction_of(common, whole).value + p.nan_if_invalid;
}
