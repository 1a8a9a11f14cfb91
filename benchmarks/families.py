"""Every group of workloads, by the page that it is on."""

import attention
import boxes
import convolution
import losses
import matching
import neighbours
import points
import polygons
import proportion
import regions
import scaling
import sparse
import upright

FAMILIES = (
    *(attention, matching, upright, boxes, polygons, regions, convolution, losses),
    *(points, neighbours, sparse, scaling, proportion),
)
GROUPS = {group.__name__: group for family in FAMILIES for group in family.GROUPS}
