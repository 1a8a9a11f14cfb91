"""Computer-vision operators for NumPy, forward and backward."""

from importlib.util import find_spec as _find_spec

__version__ = "0.1.0"

if _find_spec("opsc._opsc") is None:
    raise ImportError(
        f"{__path__[0]} is opsc's unbuilt source: start Python in another folder, "
        "or run `pip install -e .` in the checkout."
    )

from opsc import ext
from opsc._gradients import gradcheck, vjp
from opsc._ops.attention.psa_mask import psa_mask, psa_mask_backward
from opsc._ops.boxes.corners import boxes_to_corners, boxes_to_corners_backward, corners_to_boxes
from opsc._ops.boxes.iou import (
    diff_iou_rotated_2d,
    diff_iou_rotated_2d_backward,
    diff_iou_rotated_3d,
    diff_iou_rotated_3d_backward,
    rotated_iou_loss,
    rotated_iou_loss_backward,
)
from opsc._ops.boxes.nms import nms3d, nms3d_normal, nms_rotated
from opsc._ops.boxes.pairwise import box_iou_rotated, boxes_iou3d, boxes_overlap_bev
from opsc._ops.boxes.sort_vertices import sort_vertices
from opsc._ops.matching.correlation import correlation, correlation_backward
from opsc._ops.matching.flow_warp import flow_warp, flow_warp_backward
from opsc._ops.points.points_in_boxes import points_in_boxes_all, points_in_boxes_part
from opsc._ops.points.roiaware import (
    roiaware_pool3d,
    roiaware_pool3d_backward,
    roiaware_pool3d_sparse,
    roiaware_pool3d_sparse_backward,
)
from opsc._ops.points.roipoint import roipoint_pool3d, roipoint_pool3d_backward
from opsc._ops.points.voxelization import voxelization
from opsc._runtime import get_num_threads, set_num_threads, show_config

__all__ = [
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "boxes_to_corners",
    "boxes_to_corners_backward",
    "corners_to_boxes",
    "correlation",
    "correlation_backward",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_2d_backward",
    "diff_iou_rotated_3d",
    "diff_iou_rotated_3d_backward",
    "ext",
    "flow_warp",
    "flow_warp_backward",
    "get_num_threads",
    "gradcheck",
    "nms3d",
    "nms3d_normal",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_part",
    "psa_mask",
    "psa_mask_backward",
    "roiaware_pool3d",
    "roiaware_pool3d_backward",
    "roiaware_pool3d_sparse",
    "roiaware_pool3d_sparse_backward",
    "roipoint_pool3d",
    "roipoint_pool3d_backward",
    "rotated_iou_loss",
    "rotated_iou_loss_backward",
    "set_num_threads",
    "show_config",
    "sort_vertices",
    "vjp",
    "voxelization",
]

# Pickles refer to functions by module, and only this one is sure to stay.
for _name in set(__all__) - {"ext"}:
    globals()[_name].__module__ = __name__
