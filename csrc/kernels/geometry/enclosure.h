// What encloses a pair of boxes: the convex hull for GIoU, and the axis-aligned bounds for DIoU.
//
// The hull needs no sorting. The eight edge normals cut the circle of directions into arcs, and
// within an arc each box has one extreme corner. Joining, for each arc, the corners that reach
// furthest at its two ends walks round the hull. A near tie picks between collinear corners, and
// so cannot change the area.
#pragma once

#include "kernels/geometry/quantity.h"

enum { HULL_SLOTS = 16 };

// `r` is p->second, relabelled so that its angle lies in the first quadrant.
INLINE quantity hull_breaking_ties(const box_pair *p, const rectangle *r, const dvec lead[8],
                                   bool for_second) {
    point theirs[4], vertex[HULL_SLOTS];
    dvec_mask is_theirs[HULL_SLOTS];
    find_corners(r, theirs);
    UNROLL
    for (int slot = 0; slot < HULL_SLOTS; slot++) {
        const int k = slot / 4, their_k = (k + 3 + slot / 2 % 2) % 4, normal = (slot + 1) / 2 % 8;
        is_theirs[slot] = for_second ? lead[normal] >= 0 : lead[normal] > 0;
        vertex[slot] =
            (point){dvec_select(is_theirs[slot], theirs[their_k].x, corner_sign_a(k) * p->a),
                    dvec_select(is_theirs[slot], theirs[their_k].y, corner_sign_b(k) * p->b)};
    }

    quantity area = {0};
    point by_place = {0};
    dvec by_turn = {0};
    UNROLL
    for (int slot = 0; slot < HULL_SLOTS; slot++) {
        const int k = slot / 4, their_k = (k + 3 + slot / 2 % 2) % 4;
        const point before = vertex[(slot + HULL_SLOTS - 1) % HULL_SLOTS];
        const point after = vertex[(slot + 1) % HULL_SLOTS];
        const point pull = {0.5 * (after.y - before.y), 0.5 * (before.x - after.x)};
        area.value = dvec_fma(vertex[slot].x, pull.x, area.value);

        const point on = {dvec_keep(is_theirs[slot], pull.x), dvec_keep(is_theirs[slot], pull.y)};
        const point arm = corner_offset(r, their_k);
        area.by[BY_A] += corner_sign_a(k) * (pull.x - on.x);
        area.by[BY_B] += corner_sign_b(k) * (pull.y - on.y);
        area.by[BY_A + PER_BOX] += corner_sign_a(their_k) * (on.x * r->cos + on.y * r->sin);
        area.by[BY_B + PER_BOX] += corner_sign_b(their_k) * (on.y * r->cos - on.x * r->sin);
        by_place = (point){by_place.x + on.x, by_place.y + on.y};
        by_turn += arm.x * on.y - arm.y * on.x;
    }
    set_pose_derivatives(&area, p, by_place, by_turn);
    return area;
}

INLINE quantity hull_area(const box_pair *p) {
    const rectangle *given = &p->second;
    const dvec cos = dvec_times_sign(given->cos, given->sin), sin = dvec_abs(given->sin);
    const dvec_mask swapped = cos < 0;
    const rectangle r = {given->x,
                         given->y,
                         dvec_select(swapped, sin, cos),
                         dvec_select(swapped, -cos, sin),
                         dvec_select(swapped, given->b, given->a),
                         dvec_select(swapped, given->a, given->b)};

    // How much further the second box reaches along each normal: the first's and its own in turn.
    point theirs[4];
    find_corners(&r, theirs);
    dvec lead[8];
    dvec_mask tied = {0};
    UNROLL
    for (isize k = 0; k < 4; k++) {
        const double sign = k < 2 ? 1 : -1;
        const point own = {corner_sign_a((int)k) * p->a, corner_sign_b((int)k) * p->b};
        const point before = theirs[(k + 3) % 4], gap = {theirs[k].x - own.x, theirs[k].y - own.y};
        lead[2 * k] = sign * (k % 2 ? before.y - own.y : before.x - own.x);
        lead[2 * k + 1] =
            sign * (k % 2 ? gap.y * r.cos - gap.x * r.sin : gap.x * r.cos + gap.y * r.sin);
        tied |= (lead[2 * k] == 0) | (lead[2 * k + 1] == 0);
    }

    // An exact tie is a kink: take the mean of the derivatives on its two sides.
    quantity area = hull_breaking_ties(p, &r, lead, false);
    if (dvec_bits(tied))
        area = chain(area.value, dvec_splat(0.5), area, dvec_splat(0.5),
                     hull_breaking_ties(p, &r, lead, true));
    const dvec by_a = area.by[BY_A + PER_BOX], by_b = area.by[BY_B + PER_BOX];
    area.by[BY_A + PER_BOX] = dvec_select(swapped, by_b, by_a);
    area.by[BY_B + PER_BOX] = dvec_select(swapped, by_a, by_b);
    return area;
}

// For solid boxes, the prism over the hull that spans both heights.
INLINE quantity hull_of(const box_pair *p, bool solid) {
    const quantity area = hull_area(p);
    return solid
               ? product_of(area, along_z(interval_span(p->half_depth[0], p->half_depth[1], p->dz)))
               : area;
}

// The size of the pair's bounds along the world's x axis (0) or y axis (1).
INLINE quantity span_along(const box_pair *p, int axis) {
    const dvec a[2] = {p->a, p->second.a}, b[2] = {p->b, p->second.b}, zero = {0};
    dvec of_a[2], of_b[2], half[2];
    UNROLL
    for (int box = 0; box < 2; box++) {
        of_a[box] = axis ? p->rotation[box].sin : p->rotation[box].cos;
        of_b[box] = axis ? p->rotation[box].cos : -p->rotation[box].sin;
        half[box] = dvec_abs(of_a[box]) * a[box] + dvec_abs(of_b[box]) * b[box];
    }
    const interval_measure m = interval_span(half[0], half[1], axis ? p->dy : p->dx);
    quantity span = {m.length};
    span.by[BY_DX + axis] = m.by_offset;
    UNROLL
    for (int box = 0; box < 2; box++) {
        const dvec sign_a = 2 * step(of_a[box], zero) - 1, sign_b = 2 * step(of_b[box], zero) - 1;
        span.by[BY_A + box * PER_BOX] = m.by_half[box] * dvec_abs(of_a[box]);
        span.by[BY_B + box * PER_BOX] = m.by_half[box] * dvec_abs(of_b[box]);
        span.by[BY_ANGLE + box * PER_BOX] =
            m.by_half[box] * (sign_a * of_b[box] * a[box] - sign_b * of_a[box] * b[box]);
    }
    return span;
}

// The squared distance between the centres over the squared diagonal of the bounds.
INLINE quantity relative_distance(const box_pair *p, bool solid) {
    const quantity width = span_along(p, 0), height = span_along(p, 1);
    quantity diagonal = sum_of(product_of(width, width), product_of(height, height));
    if (solid) {
        const quantity depth = along_z(interval_span(p->half_depth[0], p->half_depth[1], p->dz));
        diagonal = sum_of(diagonal, product_of(depth, depth));
    }
    const quantity distance = {p->dx * p->dx + p->dy * p->dy + p->dz * p->dz,
                               {[BY_DX] = 2 * p->dx, [BY_DY] = 2 * p->dy, [BY_DZ] = 2 * p->dz}};
    return fraction_of(distance, diagonal);
}
