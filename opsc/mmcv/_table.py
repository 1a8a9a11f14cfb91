"""Everything in mmcv that `install` replaces for CPU tensors.

The extension alone would not be enough: mmcv builds its IoU in Python, and some of its wrappers
call CUDA whatever the device. Nor would the wrappers: downstream code calls the extension itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import opsc.torch
from opsc import ext
from opsc.mmcv import _boxes, _voxelization
from opsc.mmcv._extension import on_tensors, psa_mask_forward

Function: TypeAlias = Callable[..., Any]


class Around(NamedTuple):
    """A replacement that receives mmcv's own function as its first argument."""

    function: Function


REPLACEMENTS: dict[str, dict[str, Function | Around]] = {
    "mmcv._ext": {
        "correlation_backward": on_tensors(ext.correlation_backward),
        "correlation_forward": on_tensors(ext.correlation_forward),
        "diff_iou_rotated_sort_vertices_forward": on_tensors(
            ext.diff_iou_rotated_sort_vertices_forward
        ),
        "dynamic_voxelize_forward": _voxelization.dynamic_voxelize_forward,
        "hard_voxelize_forward": _voxelization.hard_voxelize_forward,
        "psamask_backward": on_tensors(ext.psamask_backward),
        "psamask_forward": on_tensors(ext.psamask_forward),
        "roiaware_pool3d_backward": on_tensors(ext.roiaware_pool3d_backward),
        "roiaware_pool3d_forward": on_tensors(ext.roiaware_pool3d_forward),
    },
    "mmcv.ops.box_iou_rotated": {"box_iou_rotated": _boxes.box_iou_rotated},
    "mmcv.ops.correlation": {"Correlation.forward": opsc.torch.Correlation.forward},
    "mmcv.ops.diff_iou_rotated": {
        "diff_iou_rotated_2d": opsc.torch.diff_iou_rotated_2d,
        "diff_iou_rotated_3d": opsc.torch.diff_iou_rotated_3d,
        "oriented_box_intersection_2d": Around(_boxes.oriented_box_intersection_2d),
    },
    "mmcv.ops.iou3d": {
        "boxes_iou3d": opsc.torch.boxes_iou3d,
        "boxes_overlap_bev": opsc.torch.boxes_overlap_bev,
        "nms3d": opsc.torch.nms3d,
        "nms3d_normal": opsc.torch.nms3d_normal,
    },
    "mmcv.ops.nms": {
        "batched_nms": Around(_boxes.batched_nms),
        "nms_rotated": _boxes.nms_rotated,
    },
    "mmcv.ops.points_in_boxes": {
        "points_in_boxes_all": opsc.torch.points_in_boxes_all,
        "points_in_boxes_cpu": opsc.torch.points_in_boxes_cpu,
        "points_in_boxes_part": opsc.torch.points_in_boxes_part,
    },
    "mmcv.ops.psa_mask": {"PSAMask.forward": Around(psa_mask_forward)},
    "mmcv.ops.roiaware_pool3d": {"RoIAwarePool3d.forward": opsc.torch.RoIAwarePool3d.forward},
    "mmcv.ops.roipoint_pool3d": {"RoIPointPool3d.forward": opsc.torch.RoIPointPool3d.forward},
    "mmcv.ops.voxelize": {"voxelization": _voxelization.voxelization},
}
