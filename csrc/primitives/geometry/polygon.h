// The intersection of a quadrilateral with any simple polygon, one pair to a lane.
//
// A polygon is the signed sum of the trapezoids under its edges. Two of those share the area under
// the lower edge, and min(a, b) = (a + b - |a - b|) / 2. Around closed polygons the sums of a and
// of b cancel, which leaves
//
//     common area = 1/2 * | sum over pairs of edges of +-(the area between the two) |
//
// with the sign by whether both run the same way along x. No vertex is classified or sorted, so
// the result is continuous, and collinear edges and concave corners are no special case.
#pragma once

#include "primitives/geometry/box.h"
#include "runtime/strided.h"

enum { QUADRI_FIELDS = 8 };

// Twice the signed area of a triangle.
INLINE dvec turn_of(point a, point b, point c) {
    return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
}

INLINE dvec_mask have_opposite_signs(dvec a, dvec b) {
    return (dvec_min(a, b) < 0) & (dvec_max(a, b) > 0);
}

INLINE void swap_points(dvec_mask mask, point *a, point *b) {
    dvec_swap(mask, &a->x, &b->x);
    dvec_swap(mask, &a->y, &b->y);
}

// A quadrilateral that crosses itself becomes its convex hull, by exchanging two corners.
INLINE void untangle(point q[4]) {
    const dvec at0 = turn_of(q[3], q[0], q[1]), at1 = turn_of(q[0], q[1], q[2]),
               at2 = turn_of(q[1], q[2], q[3]), at3 = turn_of(q[2], q[3], q[0]);
    swap_points(have_opposite_signs(at0, at1) & have_opposite_signs(at2, at3), &q[1], &q[2]);
    swap_points(have_opposite_signs(at1, at2) & have_opposite_signs(at3, at0), &q[2], &q[3]);
}

INLINE void gather_quadris(matrix quadris, const isize indices[DLANES], point q[4]) {
    const real *rows[DLANES];
    UNROLL
    for (int lane = 0; lane < DLANES; lane++)
        rows[lane] = matrix_at(quadris, indices[lane], 0);
    dvec fields[QUADRI_FIELDS];
    load_fields(rows, quadris.column_stride, QUADRI_FIELDS, fields);
    UNROLL
    for (isize k = 0; k < 4; k++)
        q[k] = (point){fields[2 * k], fields[2 * k + 1]};
}

// Coordinates near the shapes, scaled by a power of two so that areas neither overflow nor vanish.
typedef struct {
    point origin;
    dvec scale;
} frame;

// How far the points lie from `origin`, halved, or `reach` if that is more.
INLINE dvec reach_of(const point *points, int count, point origin, dvec reach) {
    UNROLL
    for (int k = 0; k < count; k++)
        reach = dvec_max(reach, dvec_max(dvec_abs(0.5 * points[k].x - 0.5 * origin.x),
                                         dvec_abs(0.5 * points[k].y - 0.5 * origin.y)));
    return reach;
}

// Double precision has room for any float32.
INLINE frame frame_at(point origin, dvec reach) {
    return (frame){origin, REAL_BITS == 32 ? dvec_splat(1) : normalising_scale(reach)};
}

INLINE point in_frame(frame f, point p) {
    if (REAL_BITS == 32)
        return (point){p.x - f.origin.x, p.y - f.origin.y};
    return (point){(0.5 * p.x - 0.5 * f.origin.x) * (2 * f.scale),
                   (0.5 * p.y - 0.5 * f.origin.y) * (2 * f.scale)};
}

INLINE void place_quadri(frame f, point q[4]) {
    UNROLL
    for (int k = 0; k < 4; k++)
        q[k] = in_frame(f, q[k]);
    untangle(q);
}

// Twice the signed area. It is NaN or infinite if a corner is not finite.
INLINE dvec doubled_area(const point q[4]) {
    return (q[2].x - q[0].x) * (q[3].y - q[1].y) - (q[2].y - q[0].y) * (q[3].x - q[1].x);
}

typedef struct {
    dvec left, right, y_at_left, slope, run;
} edge;

INLINE edge edge_between(point from, point to) {
    const dvec run = to.x - from.x;
    const dvec slope =
        dvec_times_sign(to.y - from.y, run) / dvec_max(dvec_abs(run), dvec_splat(0x1p-500));
    return (edge){dvec_min(from.x, to.x), dvec_max(from.x, to.x),
                  dvec_select(run < 0, to.y, from.y), slope, run};
}

// An edge's share of the rounding in its shape's area. float32 corners leave none that matters.
INLINE dvec noise_of(point from, point to) {
    if (REAL_BITS == 32)
        return (dvec){0};
    return 4 * DBL_EPSILON *
           (dvec_abs(from.x * (to.y - from.y)) + dvec_abs(from.y * (to.x - from.x)));
}

// An area that is only rounding becomes 0. One that is not finite stays so.
INLINE dvec without_noise(dvec area, dvec noise) {
    return REAL_BITS == 32 ? area : dvec_select(dvec_abs(area) <= noise, 0 * area, area);
}

// Sums over the polygon's edges, each doubled.
typedef struct {
    edge quadri[4];
    dvec quadri_area, between, magnitude, own_noise;
} polygon_overlap;

INLINE polygon_overlap overlap_with(const point q[4]) {
    const dvec noise =
        noise_of(q[0], q[1]) + noise_of(q[1], q[2]) + noise_of(q[2], q[3]) + noise_of(q[3], q[0]);
    return (polygon_overlap){{edge_between(q[0], q[1]), edge_between(q[1], q[2]),
                              edge_between(q[2], q[3]), edge_between(q[3], q[0])},
                             without_noise(doubled_area(q), noise)};
}

INLINE void add_edge(polygon_overlap *sums, point from, point to) {
    const edge e = edge_between(from, to);
    dvec between = {0};
    UNROLL
    for (int k = 0; k < 4; k++) {
        const edge f = sums->quadri[k];
        const dvec left = dvec_max(e.left, f.left), right = dvec_min(e.right, f.right);
        const dvec width = right - left;
        const dvec first_gap = dvec_fma(left - e.left, e.slope, e.y_at_left) -
                               dvec_fma(left - f.left, f.slope, f.y_at_left);
        const dvec last_gap = dvec_fma(width, e.slope - f.slope, first_gap);
        // A trapezoid, or two triangles if the edges cross.
        const dvec gaps = dvec_abs(first_gap) + dvec_abs(last_gap);
        const dvec crossing =
            dvec_min(first_gap * last_gap, (dvec){0}) / dvec_max(gaps, dvec_splat(0x1p-900));
        const dvec area = dvec_keep(width > 0, width * dvec_fma(crossing, dvec_splat(2), gaps));
        between += dvec_times_sign(area, f.run);
        sums->magnitude += area;
    }
    sums->between += dvec_times_sign(between, e.run);
    sums->own_noise += noise_of(from, to);
}

// Twice the common area, given twice the polygon's own. What is within rounding of 0 is 0.
INLINE dvec common_area(const polygon_overlap *sums, dvec own_area) {
    const dvec common = dvec_min(0.5 * dvec_abs(sums->between),
                                 dvec_min(dvec_abs(own_area), dvec_abs(sums->quadri_area)));
    return dvec_keep(common > 8 * DBL_EPSILON * sums->magnitude, common);
}

// The IoU, or the share of the polygon. It is 0 without area, and NaN if a corner is not finite.
INLINE dvec overlap_ratio(const polygon_overlap *sums, dvec own_area, bool over_own) {
    own_area = without_noise(own_area, sums->own_noise);
    const dvec common = common_area(sums, own_area),
               both = dvec_abs(own_area) + dvec_abs(sums->quadri_area);
    return dvec_keep(common > 0, common / (over_own ? dvec_abs(own_area) : both - common)) +
           0 * both;
}

INLINE dvec quadri_overlap(point a[4], point b[4], bool over_first) {
    const frame f = frame_at(a[0], reach_of(b, 4, a[0], reach_of(a, 4, a[0], (dvec){0})));
    place_quadri(f, a);
    place_quadri(f, b);
    polygon_overlap sums = overlap_with(b);
    for (int k = 0; k < 4; k++)
        add_edge(&sums, a[k], a[(k + 1) % 4]);
    return overlap_ratio(&sums, doubled_area(a), over_first);
}
