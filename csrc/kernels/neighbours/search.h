// What the nearest-neighbour search and the ball query share.
#pragma once

#include "primitives/clouds.h"

// Each cloud of queries asks the cloud of points of the same number.
typedef struct {
    tensor points, queries; // (N, D), (M, D)
    cloud_sizes point_clouds, query_clouds;
    tensor query_ends; // the CPU's own
    tensor indices;    // (M, K) int32, within the cloud. Without data, balls are only counted.
    tensor squares;    // nearest: (M, K) squared distances, or their roots
    tensor matches;    // nearest, optional: the indices, with -1 for the padding
    tensor counts;     // ball: (M,) int32, at most `cap`
    isize *fullest;    // ball, if they are only counted: the largest count
    bool takes_roots;
    bool was_counted; // ball: so a GPU has checked the sizes already
    isize cap;
    double min_radius, radius;
} search_args;

DECLARE_KERNEL(find_nearest, search_args, UP_TO_256_BITS);
DECLARE_KERNEL(find_in_balls, search_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(find_nearest, search_args, FLOATS);
DECLARE_LAUNCHER(find_in_balls, search_args, FLOATS);
