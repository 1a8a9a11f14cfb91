// A thread's box, of either kind, and bounds that reject far pairs in four comparisons of floats.
#pragma once

#include "runtime/gpu/kernel.h"

// After the GPU's stand-ins for libm, which they call.
#include "primitives/geometry/box_overlap.h"
#include "primitives/geometry/upright.h"

typedef union {
    _Alignas(16) upright_lanes upright;
    box_lanes rotated;
} shape;

// Floats for either dtype: rounding keeps the order of numbers, so bounds that touch still do.
typedef struct {
    _Alignas(16) float low[2];
    float high[2];
} float_bounds;

// NaN fails every comparison, so the first touch nothing, not even the second.
#define NO_FLOAT_BOUNDS ((float_bounds){{NAN, NAN}, {NAN, NAN}})
#define ENDLESS_BOUNDS ((float_bounds){{-INFINITY, -INFINITY}, {INFINITY, INFINITY}})

INLINE float_bounds as_floats(const dvec low[2], const dvec high[2]) {
    return (float_bounds){{(float)low[0][0], (float)low[1][0]},
                          {(float)high[0][0], (float)high[1][0]}};
}

INLINE bool bounds_touch(float_bounds a, float_bounds b) {
    return (a.low[0] <= b.high[0]) & (a.high[0] >= b.low[0]) & (a.low[1] <= b.high[1]) &
           (a.high[1] >= b.low[1]);
}

// Field by field. A choice between two addresses in a job would make each thread copy all of that.
INLINE tensor either(bool is_second, tensor first, tensor second) {
    return (tensor){is_second ? second.data : first.data,
                    {0, first.shape[1]},
                    {is_second ? second.stride[0] : first.stride[0],
                     is_second ? second.stride[1] : first.stride[1]}};
}

INLINE upright_lanes upright_in_row(const tensor *boxes, isize index, double offset) {
    return gather_upright(as_matrix(boxes), &index, offset);
}

INLINE box_lanes rotated_in_row(const tensor *boxes, isize index, box_view view) {
    const real *row = (const real *)boxes->data + index * boxes->stride[0];
    return load_viewed(&row, boxes->stride[1], boxes->shape[1], view);
}

INLINE float_bounds bounds_of_rotated(const box_lanes *box, bool is_3d) {
    dvec low[2], high[2];
    bound_boxes(box, is_3d, low, high);
    return as_floats(low, high);
}
