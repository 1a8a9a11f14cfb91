// Puts boxes in order for suppression.
#pragma once

#include "primitives/numbers.h"
#include "runtime/dispatch.h"

BUILT_FOR(UP_TO_256_BITS);

// The indices by falling score, with ties by lower index.
status KERNEL(rank_scores)(const numbers *scores, int64_t *ranking, scratch *memory);

// Indices with equal labels together, and whether each one starts a group.
typedef struct {
    const int64_t *order;
    tensor starts_group; // (N,) bool
} grouping;

// Each group keeps the order of `ranking`. Without labels, there is one.
grouping KERNEL(group_by_label)(const numbers *labels, const int64_t *ranking, isize count,
                                scratch *memory);
