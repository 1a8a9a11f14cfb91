// Non-maximum suppression, hard and soft, for any kind of shape.
#pragma once

#include "primitives/geometry/bounds.h"
#include "primitives/geometry/pair_queue.h"
#include "primitives/suppression/decay.h"

BUILT_FOR(UP_TO_256_BITS);

// A shape's four corners, in order around it.
typedef struct {
    double x[4], y[4];
} outline;

typedef outline outline_reader(const void *shapes, isize index);

// Shapes in groups that do not affect each other. Two whose bounds do not touch need no measure.
typedef struct {
    const tensor *starts_group; // (N,) bool
    const bounds *bounds;
    const double *sizes; // roots of areas: an IoU is at most the smaller area over the larger
    queue_measure *measure;
    outline_reader *outline_of;
    const void *shapes;
    double threshold; // only an overlap above it counts
} rivalry;

// Each group is in order of falling score. A shape's leader is the first kept one that overlaps it,
// or itself if it is kept.
status KERNEL(suppress)(const rivalry *rivals, int64_t *leaders, scratch *memory);

// Soft-NMS, in place. Ties go to the earlier shape. A score stays as it is once below `min_score`.
status KERNEL(decay_scores)(const rivalry *rivals, decay rule, double *scores, scratch *memory);
