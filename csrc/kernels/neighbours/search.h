// What the nearest-neighbour search and the ball query share.
#pragma once

#include "primitives/clouds.h"

// Each cloud of queries asks the cloud of points of the same number.
typedef struct {
    tensor points, queries; // (N, D), (M, D)
    cloud_sizes point_clouds, query_clouds;
    tensor query_ends;         // the CPU's own
    const struct forest *kept; // optional, on a CPU: the points' tree, so that they need no data
    tensor indices; // (M, K) int32, within the cloud. Without data, balls are only counted.
    tensor squares; // nearest: (M, K) squared distances, or their roots
    tensor matches; // nearest, optional: the indices, with -1 for the padding
    tensor counts;  // ball: (M,) int32, at most `cap`
    tensor starts;  // ball, optional, on a CPU: (M + 1,) int64, each row's in flat `indices`
    isize *fullest; // ball, if they are only counted: the largest count
    bool takes_roots;
    bool was_counted; // ball: so every row has room, and a GPU has checked the sizes already
    isize cap;
    double min_radius, radius;
} search_args;

typedef struct {
    tensor points;                // (N, D)
    const struct forest **result; // in the scratch memory, which the caller may keep
} plant_args;

DECLARE_KERNEL(plant_tree, plant_args, UP_TO_256_BITS);
DECLARE_KERNEL(find_nearest, search_args, UP_TO_256_BITS);
DECLARE_KERNEL(find_in_balls, search_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(find_nearest, search_args, FLOATS);
DECLARE_LAUNCHER(find_in_balls, search_args, FLOATS);
