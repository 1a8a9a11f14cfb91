// Boxes that will each meet many others, with their sines, cosines and bounds found once.
#pragma once

#include "primitives/geometry/bounds.h"
#include "primitives/geometry/box.h"
#include "primitives/geometry/box_view.h"
#include "primitives/geometry/overlap_kind.h"
#include "primitives/geometry/pair_queue.h"
#include "runtime/strided.h"

BUILT_FOR(UP_TO_256_BITS);

typedef struct {
    box *boxes;
    bounds *bounds; // rounded outwards, and infinite for a box that is not finite
    isize fields;
    box_view view;
    bool is_3d, z_at_centre;
} box_set;

box_set KERNEL(reserve_boxes)(isize capacity, isize fields, box_view view, bool z_at_centre,
                              scratch *memory);
void KERNEL(prepare_boxes)(const box_set *set, matrix rows, isize count);

// Fills queue->overlap, empties the queue, and returns how many pairs it held.
isize KERNEL(measure_queue)(pair_queue *queue, const box_set *firsts, const box_set *seconds,
                            overlap_kind kind);
