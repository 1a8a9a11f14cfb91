// Boxes that will each meet many others, with their sines, cosines and bounds found once.
#pragma once

#include "primitives/geometry/bounds.h"
#include "runtime/strided.h"

BUILT_FOR(UP_TO_256_BITS);

typedef struct {
    double x, y, z, w, h, depth, cos, sin;
} box;

typedef struct {
    box *boxes;
    bounds *bounds; // rounded outwards, and infinite for a box that is not finite
    bool is_3d, z_at_centre;
} box_set;

box_set KERNEL(reserve_boxes)(isize capacity, isize fields, bool z_at_centre, scratch *memory);
void KERNEL(prepare_boxes)(const box_set *set, matrix rows, isize count);

typedef enum { OVERLAP_IOU, OVERLAP_OVER_FIRST, OVERLAP_AREA } overlap_kind;

// Pairs that survive culling wait here until they fill whole vectors.
enum { QUEUE_SIZE = 64 };

_Static_assert(QUEUE_SIZE % DLANES == 0, "the queue is padded to whole vectors");

typedef struct {
    isize count;
    isize first[QUEUE_SIZE], second[QUEUE_SIZE];
    double overlap[QUEUE_SIZE];
} pair_queue;

// Returns whether the queue is now full.
INLINE bool enqueue(pair_queue *queue, isize first, isize second) {
    queue->first[queue->count] = first;
    queue->second[queue->count] = second;
    return ++queue->count == QUEUE_SIZE;
}

// Fills queue->overlap, empties the queue, and returns how many pairs it held.
isize KERNEL(measure_queue)(pair_queue *queue, const box_set *firsts, const box_set *seconds,
                            overlap_kind kind);
