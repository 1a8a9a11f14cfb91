"""The functions whose arguments or results in mmcv are not those of opsc's NumPy function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc._operator import DESCRIPTIONS
from opsc.torch._library import apply

_derived = {name: found.adapt("opsc.torch", apply) for name, found in DESCRIPTIONS.items()}


def _without_scores(boxes: Tensor) -> Tensor:
    """Detections often carry their score in a sixth column, which mmcv ignores."""
    scored = isinstance(boxes, Tensor) and boxes.ndim == 2 and boxes.shape[1] == 6
    return boxes[:, :5] if scored else boxes


def with_scores(boxes: Tensor, scores: Tensor, keep: Tensor) -> Tensor:
    """The kept rows, each followed by its score. ``torch.cat`` refuses float16 under autocast."""
    rows = boxes.new_empty(
        keep.shape[0], boxes.shape[1] + 1, dtype=torch.promote_types(boxes.dtype, scores.dtype)
    )
    rows[:, :-1], rows[:, -1] = boxes[keep], scores[keep]
    return rows


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """`opsc.box_iou_rotated`, with mmcv's argument names. A sixth column is ignored."""
    first, second = _without_scores(bboxes1), _without_scores(bboxes2)
    return _derived["box_iou_rotated"](first, second, mode, aligned, clockwise)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """`opsc.boxes_iou3d`, with mmcv's argument names."""
    return _derived["boxes_iou3d"](boxes_a, boxes_b)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """`opsc.boxes_overlap_bev`, with mmcv's argument names."""
    return _derived["boxes_overlap_bev"](boxes_a, boxes_b)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """`opsc.diff_iou_rotated_3d`, with mmcv's argument names."""
    return _derived["diff_iou_rotated_3d"](box3d1, box3d2)


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Return the kept boxes with their scores, shaped (K, 6), and `opsc.nms_rotated`'s indices."""
    keep = _derived["nms_rotated"](_without_scores(dets), scores, iou_threshold, labels, clockwise)
    return with_scores(dets, scores, keep), keep


def points_in_boxes_all(points: Tensor, boxes: Tensor, *, z_origin: str = "bottom") -> Tensor:
    """`opsc.points_in_boxes_all`, as int32."""
    return _derived["points_in_boxes_all"](points, boxes, z_origin=z_origin).int()


def points_in_boxes_cpu(points: Tensor, boxes: Tensor) -> Tensor:
    """mmcv's other name for `points_in_boxes_all`."""
    return points_in_boxes_all(points, boxes)


def voxelization(
    points: Tensor,
    voxel_size: float | Sequence[float],
    coors_range: Sequence[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Any:
    """`opsc.voxelization`, which is deterministic whatever the last argument says."""
    return _derived["voxelization"](points, voxel_size, coors_range, max_points, max_voxels)


FUNCTIONS: dict[str, Any] = _derived | {
    function.__name__: function
    for function in (
        box_iou_rotated, boxes_iou3d, boxes_overlap_bev, diff_iou_rotated_3d, nms_rotated,
        points_in_boxes_all, points_in_boxes_cpu, voxelization,
    )
}  # fmt: skip
