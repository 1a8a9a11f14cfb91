#pragma once

#include "runtime/dispatch.h"

typedef enum {
    POOL_SAMPLE_MEAN, // RoIAlign, and with an offset, deformable RoI pooling
    POOL_SAMPLE_MAX,
    POOL_PIXEL_MAX, // RoIPool
    POOL_INTEGRAL,  // precise RoI pooling
    POOL_LINE_MAX,  // samples from one end of a line to the other, `sampling_ratio` steps apart
} pool_kind;

static inline bool is_maximum(pool_kind kind) {
    return kind != POOL_SAMPLE_MEAN && kind != POOL_INTEGRAL;
}

// These keep the number of samples in a bin within an int32.
#define MOST_SAMPLING_RATIO ((isize)1 << 12)
#define MOST_SIDE_FOR_MAX ((isize)1 << 14)

typedef struct {
    tensor input;  // (N, C, H, W)
    tensor rois;   // (R, 5) float64: image, x1, y1, x2, y2
    tensor offset; // (R, 2, bins): x, then y; or no data
    tensor
        places; // (R, 4, bins) float64: each bin's own x, y, width and height, or a line's two ends
    tensor output; // (R, C, bins); backward reads its gradient here
    tensor argmax; // (R, C, bins) int32, for the maxima: the sample's number in its bin, or -1
    tensor grad_input;
    tensor grad_offset; // for an integral, (R, 4, bins): each bin's part of its corners' gradient
    pool_kind kind;
    isize bins[2]; // rows, columns
    isize sampling_ratio;
    double spatial_scale, gamma;
    bool counts_in_float32; // a bin's samples, as mmcv does for float32 RoIs. A GPU gets those as
                            // they are.
    bool aligned;
} roi_pool_args;

DECLARE_KERNEL(roi_pool_forward, roi_pool_args, UP_TO_256_BITS);
DECLARE_KERNEL(roi_pool_backward, roi_pool_args, UP_TO_256_BITS);
// Only for RoIAlign's mean.
DECLARE_LAUNCHER(roi_pool_forward, roi_pool_args, HALVES_TOO);
DECLARE_LAUNCHER(roi_pool_backward, roi_pool_args, HALVES_TOO);
