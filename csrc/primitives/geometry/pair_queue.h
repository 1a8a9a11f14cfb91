// Pairs of shapes that survive culling wait here until they fill whole vectors.
#pragma once

#include "runtime/vector.h"

enum { QUEUE_SIZE = 64 };

_Static_assert(QUEUE_SIZE % DLANES == 0, "the queue is padded to whole vectors");

typedef struct {
    isize count;
    isize first[QUEUE_SIZE], second[QUEUE_SIZE];
    double overlap[QUEUE_SIZE];
} pair_queue;

// Drains the queue into its overlaps, and returns how many there are.
typedef isize queue_measure(pair_queue *queue, const void *shapes);

// Returns whether the queue is now full.
INLINE bool enqueue(pair_queue *queue, isize first, isize second) {
    queue->first[queue->count] = first;
    queue->second[queue->count] = second;
    return ++queue->count == QUEUE_SIZE;
}

// Pads the pairs to whole vectors, marks the queue as empty, and returns how many it held.
INLINE isize drain(pair_queue *queue) {
    const isize count = queue->count;
    while (queue->count % DLANES)
        enqueue(queue, queue->first[0], queue->second[0]);
    queue->count = 0;
    return count;
}
