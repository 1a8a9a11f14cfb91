// Whether a point is in a 3D box, on a GPU. A cheap test against the circle around the box comes
// first, and only what passes it gets the exact test in double.
#pragma once

#include "runtime/gpu/together.h"

// After the GPU's stand-ins for libm, which it calls.
#include "kernels/points/placement.h"

INLINE const real *row_of(const tensor *rows, isize row) {
    return (const real *)rows->data + row * rows->stride[0];
}

// The centre, and a squared radius that is large enough however `is_near` rounds.
INLINE real4 circle_around(const real *row, isize stride) {
    const real length = row[3 * stride], width = row[4 * stride];
    return (real4){row[0], row[stride],
                   (length * length + width * width) * (real)0.2501 + REAL_MIN};
}

INLINE bool is_near(real4 circle, real x, real y) {
    const real dx = x - circle[0], dy = y - circle[1];
    return fused(dx, dx, dy * dy) <= circle[2];
}

// The heights that a box spans, likewise widened.
typedef struct {
    real middle, half;
} slab;

INLINE slab slab_around(const real *row, isize stride, bool z_at_centre) {
    const real depth = row[5 * stride], middle = row[2 * stride] + (z_at_centre ? 0 : depth / 2);
    return (slab){middle, depth * (real)0.5001 + (real)__builtin_fabs(middle) * 4 * REAL_EPSILON +
                              REAL_MIN};
}

INLINE bool is_level(slab s, real z) {
    return !(__builtin_fabs(z - s.middle) > s.half);
}

INLINE box box_in_row(const real *row, isize stride, bool z_at_centre) {
    const box_lanes lanes = load_boxes(&row, stride, true);
    box own = box_in_lane(&lanes, 0);
    if (z_at_centre)
        lower_to_bottom(&own);
    return own;
}

INLINE real4 point_in_row(const real *row, isize stride) {
    return (real4){row[0], row[stride], row[2 * stride]};
}

INLINE placement place_point(const box *b, real4 point) {
    return place_in(b, dvec_splat(point[0]), dvec_splat(point[1]), dvec_splat(point[2]));
}
