// What both passes of RoI-aware pooling use on a GPU.
#pragma once

#include "kernels/points/near_gpu.h"
#include "kernels/points/roiaware.h"

INLINE box box_at(const roiaware_args *args, isize index) {
    return box_in_row(row_of(&args->rois, index), args->rois.stride[1], args->z_at_centre);
}

INLINE placement place_point_in(const box *b, const tensor *points, isize index) {
    return place_point(b, point_in_row(row_of(points, index), points->stride[1]));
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
