// What the two steps of NMS on a GPU share: ranking the boxes, and suppressing them.
#pragma once

#include "kernels/boxes/nms.h"
#include "primitives/geometry/shapes_gpu.h"

enum { TILE = WARP }; // boxes that are consecutive by score

// Bit i is for box i of a tile. A box that is in neither set is open. It is read and written as one
// word.
typedef union {
    struct {
        unsigned kept, dropped;
    };
    uint64_t word;
} fates;

typedef struct {
    int tickets, kept_count, has_nan;
} nms_tallies;

// By falling score. A box without bounds is kept, and drops nothing.
typedef struct {
    int count;
    int32_t *order;
    shape *shapes;
    float_bounds *bounds;
    uint64_t *labels; // equal ones have equal keys
    volatile fates *tiles;
    nms_tallies *tallies;
} ranked_boxes;

// It leaves every box open, and no ticket taken.
ranked_boxes KERNEL(rank_boxes)(gpu *device, const nms_args *args);
