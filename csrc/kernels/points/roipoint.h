// RoI point pooling. Each box's slots name its first points, over and over, or all hold -1. They
// are int64 on a CPU, and int32 on a GPU.
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    tensor points, boxes; // (B, P, 3), (B, R, 7)
    tensor slots;         // (B, R, S)
    bool z_at_centre;
} sample_boxes_args;

DECLARE_LAUNCHER(sample_boxes, sample_boxes_args, FLOATS);

// A CPU has the boxes' hit_list (see hits.h). Any values in it are safe.
typedef struct {
    tensor cells, starts, points;
    tensor slots; // (R, S)
} repeat_hits_args;

DECLARE_KERNEL(repeat_hits, repeat_hits_args, UP_TO_256_BITS);

// A slot's row joins the coordinates and features of its point. An index that names none gives
// zeros.
typedef struct {
    tensor points, features; // (B, P, 3), (B, P, C)
    tensor slots;            // (B, R, S)
    tensor output, is_empty; // (B, R, S, 3 + C), (B, R) int32
} gather_slots_args;

DECLARE_KERNEL(gather_slots, gather_slots_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(gather_slots, gather_slots_args, FLOATS);
