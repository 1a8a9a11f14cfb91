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

static inline isize query_end(const search_args *args, isize cloud) {
    return READ_ONCE((const int64_t *)args->query_ends.data + cloud * args->query_ends.stride[0]);
}

static inline range queries_of(const search_args *args, range clouds) {
    return clip_range(clouds.begin ? query_end(args, clouds.begin - 1) : 0,
                      query_end(args, clouds.end - 1), args->queries.shape[0]);
}

// The first of these clouds that ends after this query, or the last. It counts from their start.
static inline isize cloud_asked_by(const search_args *args, range clouds, isize query) {
    isize low = clouds.begin, high = clouds.end - 1;
    while (low < high) {
        const isize middle = low + (high - low) / 2;
        if (query_end(args, middle) <= query)
            low = middle + 1;
        else
            high = middle;
    }
    return low - clouds.begin;
}
