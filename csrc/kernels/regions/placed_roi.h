// Where a rotated RoI's samples lie, for either processor.
#pragma once

#include "kernels/regions/rotated.h"
#include "primitives/bilinear/taps.h"
#include "primitives/geometry/sincos.h"

typedef struct {
    double x, y;
} place;

// A box of x, y, w, h and angle, scaled.
typedef struct {
    double x, y, size[2], angle; // its size is along its own x, and then its y
    bool is_finite;
} scaled_box;

INLINE scaled_box scale_box(const double fields[5], double scale) {
    scaled_box box = {
        fields[0] * scale, fields[1] * scale, {fields[2] * scale, fields[3] * scale}, fields[4]};
    box.is_finite = 0 * box.x + 0 * box.y + 0 * box.size[0] + 0 * box.size[1] + 0 * box.angle == 0;
    return box;
}

// The point (u, v) of the RoI's own frame is at x + u cos + v sin, y - u sin + v cos.
typedef struct {
    double x, y, cos, sin;
    double size[2], bin_size[2], samples[2]; // along u, and then v; `samples` in each bin
    double slack;                            // more than any sample's rounding
    bool is_finite;
} placed_roi;

INLINE placed_roi place_roi(const rotated_rois_args *args, const double fields[5]) {
    const scaled_box box = scale_box(fields, args->spatial_scale);
    const double shift = args->aligned ? 0.5 : 0;
    const rotation turn = rotation_by(dvec_splat(args->clockwise ? -box.angle : box.angle));
    placed_roi roi = {box.x - shift, box.y - shift, turn.cos[0], turn.sin[0],
                      .is_finite = box.is_finite};
    UNROLL
    for (int axis = 0; axis < 2; axis++) {
        const isize bins = args->bins[1 - axis];
        const float narrow = (float)fields[2 + axis] * (float)args->spatial_scale;
        roi.size[axis] = args->aligned ? box.size[axis] : fmax(box.size[axis], 1);
        roi.bin_size[axis] = roi.size[axis] / (double)bins;
        roi.samples[axis] =
            args->sampling_ratio
                ? (double)args->sampling_ratio
                : fmax(adaptive_samples(roi.size[axis], args->aligned ? narrow : fmaxf(narrow, 1),
                                        bins, args->counts_in_float32),
                       0);
    }
    roi.slack = 1e-12 * (1 + fabs(roi.x) + fabs(roi.y) + fabs(roi.size[0]) + fabs(roi.size[1]));
    return roi;
}

// Half the height of a rectangle with these sides, turned as the RoI is.
INLINE double half_height(const placed_roi *roi, const double sides[2]) {
    return fabs(sides[0] * roi->sin) / 2 + fabs(sides[1] * roi->cos) / 2 + roi->slack;
}

// Along one axis of the RoI's own frame.
INLINE double start_of_bin(const placed_roi *roi, int axis, double bin) {
    return bin * roi->bin_size[axis] - roi->size[axis] / 2;
}

INLINE place place_in_image(const placed_roi *roi, double u, double v) {
    return (place){roi->x + u * roi->cos + v * roi->sin, roi->y - u * roi->sin + v * roi->cos};
}
