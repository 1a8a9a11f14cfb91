// Polygons that will each meet many others. They are rows of x, y, x, y, ...
#pragma once

#include "primitives/geometry/bounds.h"
#include "primitives/geometry/pair_queue.h"
#include "runtime/strided.h"

BUILT_FOR(UP_TO_256_BITS);

// Infinite for a row that is not finite.
void KERNEL(bound_polygons)(matrix polygons, isize count, isize corners, bounds *all);

typedef struct {
    matrix firsts, seconds;
    bool over_first;
} quadri_pairs;

// A queue_measure of quadri_pairs.
isize KERNEL(measure_quadris)(pair_queue *queue, const void *pairs);
