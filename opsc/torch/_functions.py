"""The functions whose arguments or results in mmcv are not those of opsc's NumPy function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import torch
from torch import Tensor

from opsc._core.checks import Real, ZOrigin
from opsc._core.registry import adapted_functions
from opsc.torch._apply import apply

Numbers: TypeAlias = Sequence[float] | Tensor

_derived = adapted_functions("opsc.torch", apply)


def _without_scores(boxes: Tensor) -> Tensor:
    """Detections often carry their score in a sixth column, which mmcv ignores."""
    scored = isinstance(boxes, Tensor) and boxes.ndim == 2 and boxes.shape[1] == 6
    return boxes[:, :5] if scored else boxes


def with_scores(boxes: Tensor, scores: Tensor, keep: Tensor) -> Tensor:
    """The kept rows, each followed by its score. ``torch.cat`` refuses float16 under autocast."""
    boxes = boxes.reshape(0, 5) if boxes.ndim == 1 else boxes  # no boxes
    rows = boxes.new_empty(
        keep.shape[0], boxes.shape[1] + 1, dtype=torch.promote_types(boxes.dtype, scores.dtype)
    )
    rows[:, :-1], rows[:, -1] = boxes[keep], scores[keep]
    return rows


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """`opsc.box_iou_rotated`, with mmcv's argument names. A sixth column is ignored."""
    first, second = _without_scores(bboxes1), _without_scores(bboxes2)
    return _derived["box_iou_rotated"](first, second, mode, aligned, clockwise)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor, *, z_origin: ZOrigin = "center") -> Tensor:
    """`opsc.boxes_iou3d`, with mmcv's argument names."""
    return _derived["boxes_iou3d"](boxes_a, boxes_b, z_origin=z_origin)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """`opsc.boxes_overlap_bev`, with mmcv's argument names."""
    return _derived["boxes_overlap_bev"](boxes_a, boxes_b)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor, *, z_origin: ZOrigin = "center") -> Tensor:
    """`opsc.diff_iou_rotated_3d`, with mmcv's argument names."""
    return _derived["diff_iou_rotated_3d"](box3d1, box3d2, z_origin=z_origin)


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: Real,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Return the kept boxes with their scores, shaped (K, 6), and `opsc.nms_rotated`'s indices."""
    keep = _derived["nms_rotated"](_without_scores(dets), scores, iou_threshold, labels, clockwise)
    return with_scores(dets, scores, keep), keep


def points_in_boxes_all(points: Tensor, boxes: Tensor, *, z_origin: ZOrigin = "bottom") -> Tensor:
    """`opsc.points_in_boxes_all`, as int32."""
    return _derived["points_in_boxes_all"](points, boxes, z_origin=z_origin).int()


def points_in_boxes_cpu(points: Tensor, boxes: Tensor, *, z_origin: ZOrigin = "bottom") -> Tensor:
    """mmcv's other name for `points_in_boxes_all`."""
    return points_in_boxes_all(points, boxes, z_origin=z_origin)


@overload
def voxelization(  # type: ignore[overload-overlap]
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: Literal[-1],
    max_voxels: int | None = 20000,
    deterministic: bool = True,
) -> Tensor: ...
@overload
def voxelization(  # type: ignore[overload-overlap]
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None = 35,
    *,
    max_voxels: Literal[-1],
    deterministic: bool = True,
) -> Tensor: ...
@overload
def voxelization(  # type: ignore[overload-overlap]
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None,
    max_voxels: Literal[-1],
    deterministic: bool = True,
) -> Tensor: ...
@overload
def voxelization(
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None = 35,
    max_voxels: int | None = 20000,
    deterministic: bool = True,
) -> tuple[Tensor, Tensor, Tensor]: ...
def voxelization(
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None = 35,
    max_voxels: int | None = 20000,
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
