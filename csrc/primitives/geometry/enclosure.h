// What encloses a pair of boxes: the convex hull for GIoU, and the axis-aligned bounds for DIoU.
//
// The hull needs no sorting. The eight edge normals cut the circle of directions into arcs, and
// within an arc each box has one extreme corner. Joining, for each arc, the corners that reach
// furthest at its two ends walks round the hull. A near tie picks between collinear corners, and
// so cannot change the area.
#pragma once

#include "primitives/geometry/quantity.h"

enum { NORMALS = 8, HULL_SLOTS = 2 * NORMALS };

// Normal 2k is the first box's k-th (+x, +y, -x, -y), and 2k + 1 is the second's, which is turned
// by less than a right angle. Arc n runs from normal n to n + 1, and has two slots, one for each
// end. Corners are numbered counter-clockwise from (+a, +b):
//
//              normal 2                  arc             0  1  2  3  4  5  6  7
//     corner 1 +------+ corner 0         first's corner  0  0  1  1  2  2  3  3
//     normal 4 |      | normal 0         second's        3  0  0  1  1  2  2  3
//     corner 2 +------+ corner 3
//              normal 6
static const int first_corner_of_arc[NORMALS] = {0, 0, 1, 1, 2, 2, 3, 3};
static const int second_corner_of_arc[NORMALS] = {3, 0, 0, 1, 1, 2, 2, 3};

// `r` is p->second, relabelled so that its angle lies in the first quadrant. Each vertex is kept
// as an arm from its own box's centre, so that small boxes far apart lose no digits.
INLINE quantity hull_breaking_ties(const box_pair *p, const rectangle *r, const dvec lead[NORMALS],
                                   bool for_second) {
    point arm[HULL_SLOTS];
    dvec_mask is_second[HULL_SLOTS];
    UNROLL
    for (int slot = 0; slot < HULL_SLOTS; slot++) {
        const int k = first_corner_of_arc[slot / 2], normal = (slot + 1) / 2 % NORMALS;
        const point theirs = corner_offset(r, second_corner_of_arc[slot / 2]);
        is_second[slot] = for_second ? lead[normal] >= -p->slack : lead[normal] > p->slack;
        arm[slot] = (point){dvec_select(is_second[slot], theirs.x, corner_sign_a(k) * p->a),
                            dvec_select(is_second[slot], theirs.y, corner_sign_b(k) * p->b)};
    }

    quantity area = {0};
    point by_place = {0};
    dvec by_turn = {0};
    UNROLL
    for (int slot = 0; slot < HULL_SLOTS; slot++) {
        const int k = first_corner_of_arc[slot / 2], their_k = second_corner_of_arc[slot / 2];
        const int before = (slot + HULL_SLOTS - 1) % HULL_SLOTS, after = (slot + 1) % HULL_SLOTS;
        // The area's derivative by this vertex is half the chord of its neighbours, turned
        // outwards. The chord is a difference of arms, plus any step between the centres.
        const point of_arms = {0.5 * (arm[after].y - arm[before].y),
                               0.5 * (arm[before].x - arm[after].x)};
        const dvec steps = dvec_keep(is_second[after], dvec_splat(0.5)) -
                           dvec_keep(is_second[before], dvec_splat(0.5));
        const point pull = {dvec_fma(steps, r->y, of_arms.x), dvec_fma(steps, -r->x, of_arms.y)};
        area.value = dvec_fma(arm[slot].x, pull.x, area.value);

        const point on = {dvec_keep(is_second[slot], pull.x), dvec_keep(is_second[slot], pull.y)};
        area.by[BY_A] += corner_sign_a(k) * (pull.x - on.x);
        area.by[BY_B] += corner_sign_b(k) * (pull.y - on.y);
        area.by[BY_A + PER_BOX] += corner_sign_a(their_k) * (on.x * r->cos + on.y * r->sin);
        area.by[BY_B + PER_BOX] += corner_sign_b(their_k) * (on.y * r->cos - on.x * r->sin);
        by_turn += arm[slot].x * on.y - arm[slot].y * on.x;
        // The steps to and from the second box cancel in this sum.
        by_place.x += dvec_keep(is_second[slot], of_arms.x);
        by_place.y += dvec_keep(is_second[slot], of_arms.y);
    }
    area.value = dvec_fma(r->x, by_place.x, area.value);
    set_pose_derivatives(&area, p, by_place, by_turn);
    return area;
}

// Where parallel boxes have edges on one line, turning a box lifts one end of its edge and drops
// the other, which neither way of breaking the tie describes. Integrating the hull's outline for
// both directions of turn, the mean slope exceeds theirs by: half the turning edge's half length,
// times how far its middle lies along the other edge, clamped to that edge.
INLINE void add_turns_of_flush_edges(quantity *area, const box_pair *p, const rectangle *r,
                                     const dvec lead[NORMALS]) {
    UNROLL
    for (isize k = 0; k < 4; k++) {
        const dvec_mask flush = (r->sin == 0) & (dvec_abs(lead[2 * k]) <= p->slack);
        const dvec own = k % 2 ? p->a : p->b, theirs = k % 2 ? r->a : r->b;
        const dvec along = dvec_keep(flush, (k < 2 ? 1 : -1) * (k % 2 ? -r->x : r->y));
        area->by[BY_ANGLE] += 0.5 * own * dvec_clamp(along, -theirs, theirs);
        area->by[BY_ANGLE + PER_BOX] -= 0.5 * theirs * dvec_clamp(along, -own, own);
    }
}

INLINE quantity hull_area(const box_pair *p) {
    rectangle r = p->second;
    r.cos = dvec_times_sign(r.cos, dvec_select(r.sin == 0, r.cos, r.sin));
    r.sin = dvec_abs(r.sin);
    const dvec_mask swapped = r.cos < 0;
    r.cos = dvec_abs(r.cos);
    dvec_swap(swapped, &r.cos, &r.sin);
    dvec_swap(swapped, &r.a, &r.b);

    // How much further the second box reaches along each normal.
    point theirs[4];
    find_corners(&r, theirs);
    dvec lead[NORMALS];
    dvec_mask tied = {0};
    UNROLL
    for (isize k = 0; k < 4; k++) {
        const double sign = k < 2 ? 1 : -1;
        const point own = {corner_sign_a((int)k) * p->a, corner_sign_b((int)k) * p->b};
        const point before = theirs[(k + 3) % 4], gap = {theirs[k].x - own.x, theirs[k].y - own.y};
        lead[2 * k] = sign * (k % 2 ? before.y - own.y : before.x - own.x);
        lead[2 * k + 1] =
            sign * (k % 2 ? gap.y * r.cos - gap.x * r.sin : gap.x * r.cos + gap.y * r.sin);
        tied |= dvec_min(dvec_abs(lead[2 * k]), dvec_abs(lead[2 * k + 1])) <= p->slack;
    }

    // A tie is a kink: take the mean of the derivatives on its two sides.
    quantity area = hull_breaking_ties(p, &r, lead, false);
    if (dvec_bits(tied)) {
        area = chain(area.value, dvec_splat(0.5), area, dvec_splat(0.5),
                     hull_breaking_ties(p, &r, lead, true));
        add_turns_of_flush_edges(&area, p, &r, lead);
    }
    dvec_swap(swapped, &area.by[BY_A + PER_BOX], &area.by[BY_B + PER_BOX]);
    return area;
}

INLINE quantity span_along_z(const box_pair *p) {
    return along_z(interval_span(p->half_depth[0], p->half_depth[1], p->dz, p->slack));
}

// For 3D boxes, the prism over the hull that spans both heights.
INLINE quantity hull_of(const box_pair *p, bool is_3d) {
    const quantity area = hull_area(p);
    return is_3d ? product_of(area, span_along_z(p)) : area;
}

// The share of the hull that neither box covers. Two boxes without area cover none of it, even
// if it has no area either.
INLINE quantity uncovered_share(const box_pair *p, quantity either, bool is_3d) {
    quantity hull = hull_of(p, is_3d);
    hull.value = dvec_max(hull.value, either.value);
    const quantity covered = fraction_of(either, hull);
    return chain_one(1 - covered.value, dvec_keep(either.value > 0, dvec_splat(-1)), covered);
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
    const interval_measure m = interval_span(half[0], half[1], axis ? p->dy : p->dx, p->slack);
    quantity span = {m.length};
    span.by[BY_DX + axis] = m.by_offset;
    UNROLL
    for (int box = 0; box < 2; box++) {
        const dvec sign_a = 2 * step(of_a[box], zero, zero) - 1;
        const dvec sign_b = 2 * step(of_b[box], zero, zero) - 1;
        span.by[BY_A + box * PER_BOX] = m.by_half[box] * dvec_abs(of_a[box]);
        span.by[BY_B + box * PER_BOX] = m.by_half[box] * dvec_abs(of_b[box]);
        span.by[BY_ANGLE + box * PER_BOX] =
            m.by_half[box] * (sign_a * of_b[box] * a[box] - sign_b * of_a[box] * b[box]);
    }
    return span;
}

// The squared distance between the centres over the squared diagonal of the bounds.
INLINE quantity relative_distance(const box_pair *p, bool is_3d) {
    const quantity width = span_along(p, 0), height = span_along(p, 1);
    quantity diagonal = sum_of(product_of(width, width), product_of(height, height));
    if (is_3d) {
        const quantity depth = span_along_z(p);
        diagonal = sum_of(diagonal, product_of(depth, depth));
    }
    const quantity distance = {p->dx * p->dx + p->dy * p->dy + p->dz * p->dz,
                               {[BY_DX] = 2 * p->dx, [BY_DY] = 2 * p->dy, [BY_DZ] = 2 * p->dz}};
    return fraction_of(distance, diagonal);
}
