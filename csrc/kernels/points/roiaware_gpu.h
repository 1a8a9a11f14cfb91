// What both passes of RoI-aware pooling use on a GPU.
#pragma once

#include "kernels/points/roiaware.h"
#include "runtime/gpu/together.h"

// After the GPU's stand-ins for libm, which it calls.
#include "kernels/points/placement.h"

INLINE const real *row_of(const tensor *rows, isize row) {
    return (const real *)rows->data + row * rows->stride[0];
}

INLINE box box_at(const roiaware_args *args, isize index) {
    const real *row = row_of(&args->rois, index);
    const box_lanes lanes = load_boxes(&row, args->rois.stride[1], true);
    box own = box_in_lane(&lanes, 0);
    if (args->z_at_centre)
        lower_to_bottom(&own);
    return own;
}

INLINE placement place_point_in(const box *b, const tensor *points, isize index) {
    const real *row = row_of(points, index);
    return place_in(b, dvec_splat(row[0]), dvec_splat(row[points->stride[1]]),
                    dvec_splat(row[2 * points->stride[1]]));
}

// 2 to this power of threads share `count` things.
INLINE int bits_to_share(isize count) {
    int bits = 0;
    while (1 << bits < imin(count, WARP))
        bits++;
    return bits;
}

// ---- Sets of 128 points or boxes

enum { SET = 4 * WARP };

INLINE int members_of(words4 set) {
    return __builtin_popcount(set[0]) + __builtin_popcount(set[1]) + __builtin_popcount(set[2]) +
           __builtin_popcount(set[3]);
}

// The member that has `rank` members below it.
INLINE int member_at(words4 set, int rank) {
    int member = 0;
    unsigned bits = set[0];
    UNROLL_ALL
    for (int word = 1; word < 4; word++)
        if (rank >= __builtin_popcount(bits))
            rank -= __builtin_popcount(bits), bits = set[word], member += WARP;
    UNROLL_ALL
    for (int half = WARP / 2; half; half /= 2) {
        const int lower = __builtin_popcount(bits & ((1U << half) - 1));
        if (rank >= lower)
            rank -= lower, bits >>= half, member += half;
    }
    return member;
}

// The same among the sets of a block's threads, one after another, given how many members precede
// each.
INLINE int member_among(const words4 *sets, const int *before, int threads, int rank) {
    int set = 0;
    UNROLL_ALL
    for (int step = threads / 2; step; step /= 2)
        set += before[set + step] <= rank ? step : 0;
    return set * SET + member_at(sets[set], rank - before[set]);
}
