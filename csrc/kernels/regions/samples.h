// Bilinear samples by the rule of the RoI operators, at any places, on one block of channels.
#pragma once

#include "kernels/regions/placed_roi.h"
#include "kernels/regions/rois.h"
#include "primitives/bilinear/quads.h"
#include "primitives/image/bands.h"

BUILT_FOR(UP_TO_256_BITS);

enum { MOST_SAMPLES = 64 }; // in one call

// Sets `sums` to the samples' sum, times the scale.
void KERNEL(sum_samples)(const image_block *image, const tensor *input, const place *places,
                         isize count, double scale, vec sums[BLOCK_VECTORS]);

// Its gradient: adds to the taps that lie in the band, whose pixels are padded.
void KERNEL(spread_samples)(band *to, const tensor *input, const place *places, isize count,
                            double scale, const vec upstream[BLOCK_VECTORS]);

// The pixels that any sample from `low` to `high` may read, along an axis of this size.
INLINE range pixels_between(double low, double high, isize size) {
    if (!(low <= (double)size && high >= -1))
        return (range){0};
    const isize first = low < 0 ? 0 : (isize)low, last = high < (double)size ? (isize)high : size;
    return clip_range(imin(first, size - 1), last + 2, size);
}
