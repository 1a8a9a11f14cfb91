#pragma once

#include "runtime/dispatch.h"

// The mean of each bin's bilinear samples.
typedef struct {
    tensor input;  // (N, C, H, W); backward writes its gradient here
    tensor rois;   // (R, 6) float64: image, x, y, w, h, angle
    tensor output; // (R, C, bins); backward reads its gradient here
    double spatial_scale;
    isize bins[2], sampling_ratio;
    bool counts_in_float32; // as in roi_pool.h
    bool aligned, clockwise;
} rotated_rois_args;

DECLARE_KERNEL(rotated_rois_forward, rotated_rois_args, UP_TO_256_BITS);
DECLARE_KERNEL(rotated_rois_backward, rotated_rois_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(rotated_rois_forward, rotated_rois_args, HALVES_TOO);
DECLARE_LAUNCHER(rotated_rois_backward, rotated_rois_args, HALVES_TOO);

// Each pixel, plus the samples at its own box.
typedef struct {
    tensor input;  // (N, C, H, W); backward writes its gradient here
    tensor boxes;  // (N, H, W, 5) float64: y, x, w, h, angle
    tensor output; // (N, C, H, W); backward reads its gradient here
    double spatial_scale;
    isize points; // the centre, and then up to four corners
} feature_align_args;

DECLARE_KERNEL(feature_align_forward, feature_align_args, UP_TO_256_BITS);
DECLARE_KERNEL(feature_align_backward, feature_align_args, UP_TO_256_BITS);

// output[r, g, o] = (1 - f) * input[r, g, o + s] + f * input[r, g, o + s + step], around the
// circle, where s and f are shifts[r] and fractions[r].
typedef struct {
    tensor input, output;     // (R, G, O, bins)
    tensor shifts, fractions; // (R,): int64, and real
    isize step;
} mix_orientations_args;

DECLARE_KERNEL(mix_orientations, mix_orientations_args, UP_TO_256_BITS);
