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
# A group's title is its name in words, but for these.
_TITLES = {
    "psa_mask": "PSA mask",
    "diff_iou_rotated": "Differentiable rotated IoU",
    "rotated_iou_loss": "Rotated IoU losses",
    "box_iou_rotated": "Pairwise rotated IoU",
    "rotated_nms": "Rotated NMS",
    "upright_nms": "NMS",
    "soft_nms": "Soft-NMS",
    "bbox_overlaps": "Upright overlaps",
    "deform_conv2d": "Deformable convolution",
    "masked_conv2d": "Masked convolution",
    "carafe": "CARAFE",
    "tin_shift": "Temporal shift",
    "roi_align": "RoIAlign",
    "other_roi_pooling": "Max and deformable RoI pooling",
    "other_regions": "Precise, border and Bezier pooling",
    "roiaware_pool3d": "RoI-aware 3D pooling",
    "neighbour_search": "kNN and ball query",
    "sparse_encoder": "SECOND's sparse encoder",
    "torch_adapter": "The PyTorch adapter",
    "beside_pytorch": "Beside PyTorch",
}


def title_of(group: str) -> str:
    return _TITLES.get(group, group.replace("_", " ").capitalize())
