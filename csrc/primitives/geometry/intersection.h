// The intersection of two rotated boxes, from which all their overlaps come.
//
// In its own frame the first box is [-a, a] x [-b, b], and the common area is the line integral
// of clamp(x) d clamp(y) around the second. That takes only minima, maxima and two guarded
// slopes. No vertex is classified or sorted, so the result is continuous in its inputs, and
// collinear edges are no special case.
//
// The area's derivative is the integral of each edge's normal velocity over its part inside the
// other box. An edge that lies on the other's boundary counts by half, which is what makes the
// gradient 0 for identical boxes.
#pragma once

#include "primitives/geometry/quantity.h"

INLINE dvec away_from_zero(dvec value) {
    return dvec_times_sign(dvec_max(dvec_abs(value), dvec_splat(0x1p-500)), value);
}

INLINE dvec clipped_area(const rectangle *r, dvec a, dvec b) {
    const dvec cos = away_from_zero(r->cos), sin = away_from_zero(r->sin);
    const dvec tangent = sin / cos, cotangent = cos / sin;
    point corner[4];
    find_corners(r, corner);
    dvec share[4];
    UNROLL
    for (int k = 0; k < 4; k++) {
        const point from = corner[k], to = corner[(k + 1) % 4];
        const dvec rise = k % 2 ? -cotangent : tangent, run = k % 2 ? -tangent : cotangent;
        const dvec y0 = dvec_clamp(from.y, -b, b), y1 = dvec_clamp(to.y, -b, b);
        const dvec x0 = dvec_clamp(dvec_fma(y0 - from.y, run, from.x), -a, a);
        const dvec x1 = dvec_clamp(dvec_fma(y1 - to.y, run, to.x), -a, a);
        // The clamped x rests at x0, moves to x1 between these two heights, and rests again.
        const dvec low = dvec_min(y0, y1), high = dvec_max(y0, y1);
        const dvec leaves = dvec_clamp(dvec_fma(x0 - from.x, rise, from.y), low, high);
        const dvec arrives = dvec_clamp(dvec_fma(x1 - to.x, rise, to.y), low, high);
        share[k] =
            dvec_fma(x1 - x0, dvec_fma(leaves + arrives, dvec_splat(-0.5), y1), x0 * (y1 - y0));
    }
    return (share[0] + share[2]) + (share[1] + share[3]);
}

// For each edge of a rectangle, in the order +a, +b, -a, -b: its length inside [-a, a] x [-b, b].
typedef struct {
    dvec length[4];
    dvec by_turn; // the area's derivative as the rectangle turns about its centre
} edge_cover;

INLINE edge_cover cover_edges(const rectangle *r, dvec a, dvec b, dvec slack) {
    const dvec per_cos = 1 / away_from_zero(r->cos), per_sin = 1 / away_from_zero(r->sin);
    edge_cover cover = {0};
    UNROLL
    for (int k = 0; k < 4; k++) {
        // "Across" is the frame's axis that the edge's normal has when the boxes are parallel.
        const double sign = k < 2 ? 1 : -1;
        const dvec out = sign * (k % 2 ? r->b : r->a), half_length = k % 2 ? r->a : r->b;
        dvec across = (k % 2 ? r->y : r->x) + out * r->cos;
        const dvec along = (k % 2 ? -r->x : r->y) + out * r->sin;
        const dvec across_limit = k % 2 ? b : a, along_limit = k % 2 ? a : b;

        const dvec_mask on_boundary =
            (r->sin == 0) & (dvec_abs(dvec_abs(across) - across_limit) <= slack);
        across = dvec_keep(~on_boundary, across);
        const dvec t0 = (across - across_limit) * per_sin, t1 = (across + across_limit) * per_sin;
        const dvec t2 = (-along_limit - along) * per_cos, t3 = (along_limit - along) * per_cos;
        const dvec begin =
            dvec_clamp(dvec_max(dvec_min(t0, t1), dvec_min(t2, t3)), -half_length, half_length);
        const dvec end =
            dvec_clamp(dvec_min(dvec_max(t0, t1), dvec_max(t2, t3)), begin, half_length);
        cover.length[k] = (end - begin) * dvec_select(on_boundary, dvec_splat(0.5), dvec_splat(1));
        cover.by_turn = dvec_fma(cover.length[k], -0.5 * sign * (begin + end), cover.by_turn);
    }
    return cover;
}

INLINE dvec_mask reaches(const rectangle *r, dvec a, dvec b) {
    const point extent = half_extent(r);
    return (dvec_abs(r->x) < a + extent.x) & (dvec_abs(r->y) < b + extent.y) &
           (dvec_min(r->a, r->b) > 0);
}

// The common area, or volume if `is_3d`.
INLINE quantity intersection_of(const box_pair *p, bool is_3d) {
    const rectangle *second = &p->second, first = first_seen_from_second(p);
    const edge_cover own = cover_edges(&first, second->a, second->b, p->slack);
    const edge_cover other = cover_edges(second, p->a, p->b, p->slack);
    quantity common = {dvec_max(clipped_area(second, p->a, p->b), (dvec){0}),
                       {[BY_A] = own.length[0] + own.length[2],
                        [BY_B] = own.length[1] + own.length[3],
                        [BY_A + PER_BOX] = other.length[0] + other.length[2],
                        [BY_B + PER_BOX] = other.length[1] + other.length[3]}};
    const dvec u = other.length[0] - other.length[2], v = other.length[1] - other.length[3];
    set_pose_derivatives(
        &common, p, (point){u * second->cos - v * second->sin, u * second->sin + v * second->cos},
        other.by_turn);

    // The integral leaves rounding error for disjoint boxes. A separating axis makes it exactly 0.
    // With slack, boxes that only touch meet too, and their common edge counts by half.
    dvec_mask meet = reaches(second, p->a + p->slack, p->b + p->slack) &
                     reaches(&first, second->a + p->slack, second->b + p->slack);
    if (is_3d) {
        const quantity height =
            along_z(interval_overlap(p->half_depth[0], p->half_depth[1], p->dz, p->slack));
        meet &= height.value > -p->slack;
        const dvec share = step(height.value, (dvec){0}, p->slack);
        common = product_of(common, chain_one(height.value, share, height));
    }
    return chain_one(dvec_keep(meet, common.value), dvec_keep(meet, dvec_splat(1)), common);
}

// The area or volume of box 0 or 1.
INLINE quantity size_of(const box_pair *p, int box, bool is_3d) {
    const dvec a = box ? p->second.a : p->a, b = box ? p->second.b : p->b;
    const dvec depth = is_3d ? 2 * p->half_depth[box] : dvec_splat(1);
    quantity size = {4 * a * b * depth};
    size.by[BY_A + box * PER_BOX] = 4 * b * depth;
    size.by[BY_B + box * PER_BOX] = 4 * a * depth;
    if (is_3d)
        size.by[BY_DEPTH + box * PER_BOX] = 8 * a * b;
    return size;
}

INLINE quantity union_of(const box_pair *p, quantity intersection, bool is_3d) {
    return difference_of(sum_of(size_of(p, 0, is_3d), size_of(p, 1, is_3d)), intersection);
}
