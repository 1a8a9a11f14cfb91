// What the nearest-neighbour search and the ball query share.
#pragma once

#include "runtime/dispatch.h"

// Cloud c is the points up to point_ends[c], and is asked by the queries up to query_ends[c].
typedef struct {
    tensor points, queries;        // (N, D), (M, D)
    tensor point_ends, query_ends; // (B,) int64
    tensor indices;                // (M, K) int32, within the cloud
    tensor squares;                // nearest: (M, K) squared distances
    tensor counts;                 // ball: (M,) int32, at most `cap`
    isize cap;
    double min_radius, radius;
} search_args;

DECLARE_KERNEL(find_nearest, search_args, UP_TO_256_BITS);
DECLARE_KERNEL(find_in_balls, search_args, UP_TO_256_BITS);

// The first cloud that ends after this query, or the last. There is at least one.
static inline isize cloud_asked_by(const search_args *args, isize query) {
    const int64_t *ends = args->query_ends.data;
    isize low = 0, high = args->query_ends.shape[0] - 1;
    while (low < high) {
        const isize middle = low + (high - low) / 2;
        if (ends[middle * args->query_ends.stride[0]] <= query)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
