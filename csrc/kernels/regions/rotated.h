#pragma once

#include "runtime/dispatch.h"

// Sums of bilinear samples that rotated boxes place. Backward reads the gradient from `output`, and
// writes `input`.
typedef struct {
    tensor input;  // (N, C, H, W)
    tensor boxes;  // float64: (R, 6) RoIs of image, x, y, w, h, angle, or (N H W, 5) of y, x, w, h,
                   // angle
    tensor output; // (R, C, bins), or (N, C, H W)
    double spatial_scale;
    bool backward;
    isize points; // 1 or 5 for a box at each pixel, and 0 for RoIs, which have the rest
    isize bins[2], sampling_ratio;
    bool counts_in_float32, aligned, clockwise;
} rotated_args;

DECLARE_KERNEL(sample_rotated, rotated_args, UP_TO_256_BITS);

// output[r, g, o] = (1 - f) * input[r, g, o + s] + f * input[r, g, o + s + step], around the
// circle, where s and f are shifts[r] and fractions[r].
typedef struct {
    tensor input, output;     // (R, G, O, bins)
    tensor shifts, fractions; // (R,): int64, and real
    isize step;
} mix_orientations_args;

DECLARE_KERNEL(mix_orientations, mix_orientations_args, UP_TO_256_BITS);
