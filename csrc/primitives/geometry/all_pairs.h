// The overlap of every shape with every other, for any kind of shape.
#pragma once

#include "primitives/geometry/bounds.h"
#include "primitives/geometry/pair_queue.h"

BUILT_FOR(UP_TO_256_BITS);

// Two shapes whose bounds do not touch get 0.
typedef struct {
    const bounds *rows, *columns;
    queue_measure *measure;
    const void *shapes;
    const tensor *output;
    bool as_flags; // the output is bool: whether the overlap is above 0
} pair_matrix;

status KERNEL(measure_all_pairs)(const pair_matrix *pairs, scratch *memory);
