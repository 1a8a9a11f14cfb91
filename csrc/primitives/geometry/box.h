// Rotated boxes in vector lanes, and pairs of them in a common frame.
//
// All geometry is in double, whatever the dtype: in float, the IoU of long thin boxes is off by
// 2e-4.
#pragma once

#include "primitives/geometry/sincos.h"

// A row is (x, y, w, h, angle) or (x, y, z, w, h, depth, angle).
enum { FIELDS_2D = 5, FIELDS_3D = 7 };

_Static_assert(FIELDS_2D - DLANES >= 0, "a row is read as vectors that lie within it");

typedef struct {
    dvec x, y, z, w, h, depth, cos, sin;
} box_lanes;

typedef struct {
    double x, y, z, w, h, depth, cos, sin;
} box;

INLINE box box_in_lane(const box_lanes *b, isize l) {
    return (box){b->x[l], b->y[l], b->z[l], b->w[l], b->h[l], b->depth[l], b->cos[l], b->sin[l]};
}

// Reads one row into each lane.
INLINE void load_fields(const real *const rows[DLANES], isize stride, const int count,
                        dvec *fields) {
    if (stride != 1) {
        UNROLL
        for (int field = 0; field < count; field++) {
            dvec value = {0};
            UNROLL
            for (int lane = 0; lane < DLANES; lane++)
                value[lane] = rows[lane][field * stride];
            fields[field] = value;
        }
        return;
    }
    UNROLL
    for (int field = 0; field < count; field += DLANES) {
        const int first = (int)imin(field, count - DLANES);
        UNROLL
        for (int lane = 0; lane < DLANES; lane++)
            fields[first + lane] = dvec_load_reals(rows[lane] + first);
        dvec_transpose(fields + first);
    }
}

INLINE void store_fields(real *const rows[DLANES], const int count, const dvec *fields) {
    UNROLL
    for (int field = 0; field < count; field += DLANES) {
        const int first = (int)imin(field, count - DLANES);
        dvec block[DLANES];
        UNROLL
        for (int lane = 0; lane < DLANES; lane++)
            block[lane] = fields[first + lane];
        dvec_transpose(block);
        UNROLL
        for (int lane = 0; lane < DLANES; lane++)
            dvec_store_reals(rows[lane] + first, block[lane]);
    }
}

INLINE box_lanes load_boxes(const real *const rows[DLANES], isize stride, bool is_3d) {
    dvec f[FIELDS_3D];
    box_lanes box;
    dvec angle;
    if (is_3d) {
        load_fields(rows, stride, FIELDS_3D, f);
        box = (box_lanes){.x = f[0], .y = f[1], .z = f[2], .w = f[3], .h = f[4], .depth = f[5]};
        angle = f[6];
    } else {
        load_fields(rows, stride, FIELDS_2D, f);
        box = (box_lanes){f[0], f[1], .w = f[2], f[3]};
        angle = f[4];
    }
    const rotation turn = rotation_by(angle);
    box.cos = turn.cos;
    box.sin = turn.sin;
    return box;
}

// A rectangle with half sides a and b, as seen from some frame.
typedef struct {
    dvec x, y, cos, sin, a, b;
} rectangle;

// Lengths are multiplied by `scale`, and a side below 0 counts as 0.
typedef struct {
    rectangle second;     // in the first box's frame
    dvec a, b;            // the first box's half sides
    dvec half_depth[2];   // 3D boxes only
    dvec dx, dy, dz;      // from the first centre to the second, along the world's axes
    rotation rotation[2]; // of each box in the world
    dvec scale;
    dvec slack; // for derivatives, lengths this close are a tie; 0 unless from pair_up_snapped
    dvec nan_if_invalid; // NaN if a field of either box is not finite, else 0; added to results
} box_pair;

INLINE dvec nan_unless_finite(const box_lanes *box, bool is_3d) {
    const dvec zero = {0};
    const dvec flat = dvec_fma(box->x, zero, dvec_fma(box->y, zero, box->cos * zero)) +
                      dvec_fma(box->w, zero, box->h * zero);
    return is_3d ? dvec_fma(box->z, zero, dvec_fma(box->depth, zero, flat)) : flat;
}

// The power of two that brings `size` near 1, so that no area or volume overflows.
INLINE dvec normalising_scale(dvec size) {
    const dvec bounded = dvec_clamp(size, dvec_splat(0x1p-1000), dvec_splat(0x1p1000));
    const int64_t exponent = (int64_t)0x7ff << 52, twice_bias = (int64_t)2046 << 52;
    return (dvec)(twice_bias - ((dvec_mask)bounded & exponent));
}

INLINE box_pair pair_up(const box_lanes *first, const box_lanes *second, bool is_3d) {
    // Halved, because the whole distance between two finite centres may overflow.
    const dvec half_dx = 0.5 * second->x - 0.5 * first->x,
               half_dy = 0.5 * second->y - 0.5 * first->y;
    const dvec half_dz = 0.5 * second->z - 0.5 * first->z;
    dvec scale = dvec_splat(1);
    if (REAL_BITS == 64) { // products of floats always fit in a double
        const dvec sides = dvec_max(dvec_max(first->w, first->h), dvec_max(second->w, second->h));
        const dvec flat = dvec_max(sides, dvec_max(dvec_abs(half_dx), dvec_abs(half_dy)));
        const dvec upright = dvec_max(dvec_max(first->depth, second->depth), dvec_abs(half_dz));
        scale = normalising_scale(is_3d ? dvec_max(flat, upright) : flat);
    }
    const dvec zero = {0}, half = 0.5 * scale;
    box_pair p = {
        .a = dvec_max(first->w, zero) * half,
        .b = dvec_max(first->h, zero) * half,
        .half_depth = {dvec_max(first->depth, zero) * half, dvec_max(second->depth, zero) * half},
        .dx = half_dx * (2 * scale),
        .dy = half_dy * (2 * scale),
        .dz = half_dz * (2 * scale),
        .rotation = {{first->cos, first->sin}, {second->cos, second->sin}},
        .scale = scale,
        .nan_if_invalid = nan_unless_finite(first, is_3d) + nan_unless_finite(second, is_3d)};

    // The difference formulas stay accurate for huge angles, where the difference itself would
    // round. Unfused, they give a sine of exactly 0 for equal angles; the cosine is then set to 1.
    const dvec sin = second->sin * first->cos - second->cos * first->sin;
    const dvec cos = dvec_fma(second->cos, first->cos, second->sin * first->sin);
    p.second = (rectangle){.x = dvec_fma(p.dx, first->cos, p.dy * first->sin),
                           .y = dvec_fma(p.dy, first->cos, -(p.dx * first->sin)),
                           .cos = dvec_select(sin == 0, dvec_times_sign(dvec_splat(1), cos), cos),
                           .sin = sin,
                           .a = dvec_max(second->w, zero) * half,
                           .b = dvec_max(second->h, zero) * half};
    return p;
}

// For boxes whose z was their bottom: makes dz the distance between their centres.
INLINE void lift_to_centres(box_pair *p) {
    p->dz += p->half_depth[1] - p->half_depth[0];
}

// The first box in the second's frame.
INLINE rectangle first_seen_from_second(const box_pair *p) {
    const rectangle *r = &p->second;
    return (rectangle){.x = -dvec_fma(r->x, r->cos, r->y * r->sin),
                       .y = dvec_fma(r->x, r->sin, -(r->y * r->cos)),
                       .cos = r->cos,
                       .sin = -r->sin,
                       .a = p->a,
                       .b = p->b};
}

typedef struct {
    dvec x, y;
} point;

// Half the size of the rectangle's axis-aligned bounds.
INLINE point half_extent(const rectangle *r) {
    const dvec cos = dvec_abs(r->cos), sin = dvec_abs(r->sin);
    return (point){dvec_fma(cos, r->a, sin * r->b), dvec_fma(sin, r->a, cos * r->b)};
}

// Corners run counter-clockwise from (+a, +b). These are corner k's signs.
INLINE double corner_sign_a(int k) {
    return k == 0 || k == 3 ? 1 : -1;
}

INLINE double corner_sign_b(int k) {
    return k < 2 ? 1 : -1;
}

INLINE point corner_offset(const rectangle *r, int k) {
    const dvec a = corner_sign_a(k) * r->a, b = corner_sign_b(k) * r->b;
    return (point){a * r->cos - b * r->sin, a * r->sin + b * r->cos};
}

INLINE void find_corners(const rectangle *r, point corners[4]) {
    UNROLL
    for (int k = 0; k < 2; k++) {
        const point offset = corner_offset(r, k);
        corners[k] = (point){r->x + offset.x, r->y + offset.y};
        corners[k + 2] = (point){r->x - offset.x, r->y - offset.y};
    }
}
