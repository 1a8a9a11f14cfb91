// Presents each kind of box to the suppression core.
#pragma once

#include "kernels/boxes/nms.h"
#include "kernels/boxes/rank.h"
#include "primitives/suppression/suppression.h"

BUILT_FOR(UP_TO_256_BITS);

// Of the boxes in the groups' order. It is valid unless the memory is exhausted.
rivalry KERNEL(rivalry_of)(const nms_args *args, const grouping *groups, scratch *memory);
