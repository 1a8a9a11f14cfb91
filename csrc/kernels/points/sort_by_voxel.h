#pragma once

#include "kernels/points/cells.h"
#include "runtime/dispatch.h"

// What becomes of a row with a negative entry. The last drops only voxelization's mark, which is -1
// in the last three columns, and any other is STATUS_BAD_INDEX.
typedef enum { KEEP_NEGATIVE, DROP_NEGATIVE, DROP_MARKED } negative_rule;

typedef struct {
    int voxels, kept; // the second are points
} sorted_sizes;

// Numbers the distinct rows of `coordinates` in lexicographic order. Voxel v holds
// points[starts[v]] up to points[starts[v + 1]], in rising order.
typedef struct {
    tensor coordinates;    // (P, D) int32
    tensor voxel_of_point; // (P,) int32, or -1
    // These are written only as far as the sizes say.
    tensor starts, points; // (P + 1,), (P,) int64
    tensor cells, counts;  // (P, D), (P,) int32
    negative_rule rule;
    sorted_sizes *sizes;
} sort_by_voxel_args;

static inline bool is_kept(const tensor *cells, isize point, negative_rule rule) {
    int32_t signs = 0;
    for (isize axis = 0; axis < cells->shape[1] && rule != KEEP_NEGATIVE; axis++)
        signs |= coordinate_of(cells, point, axis);
    return signs >= 0;
}

static inline bool may_be_dropped(const tensor *cells, isize point, negative_rule rule) {
    bool is_allowed = true;
    for (isize axis = 0; axis < cells->shape[1] && rule == DROP_MARKED; axis++) {
        const int32_t value = coordinate_of(cells, point, axis);
        is_allowed &= axis < cells->shape[1] - 3 ? value >= 0 : value == -1;
    }
    return is_allowed;
}

DECLARE_KERNEL(sort_by_voxel, sort_by_voxel_args, ONE_COPY);
DECLARE_LAUNCHER(sort_by_voxel, sort_by_voxel_args, INTEGERS);
