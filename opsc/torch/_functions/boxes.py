"""The overlaps of boxes, under mmcv's argument names."""

from __future__ import annotations

from typing import Literal

from torch import Tensor

from opsc._core.checks import ZOrigin
from opsc.torch._functions.derived import DERIVED

__all__ = [
    "bbox_overlaps",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "diff_iou_rotated_3d",
]


def without_scores(boxes: Tensor, fields: int = 5) -> Tensor:
    """Detections often carry their score in one more column, which mmcv ignores."""
    scored = isinstance(boxes, Tensor) and boxes.ndim == 2 and boxes.shape[1] == fields + 1
    return boxes[:, :fields] if scored else boxes


def bbox_overlaps(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    offset: int = 0,
) -> Tensor:
    """`opsc.bbox_overlaps`, with mmcv's argument names.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]])
    >>> opsc.torch.bbox_overlaps(boxes[:1], boxes)
    tensor([[1.0000, 0.7500, 0.0000]])
    """
    return DERIVED["bbox_overlaps"](bboxes1, bboxes2, mode, aligned, offset)


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """`opsc.box_iou_rotated`, with mmcv's argument names. A sixth column is ignored.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 4, 4, 0], [0, 0, 4, 3, 0]])
    >>> opsc.torch.box_iou_rotated(boxes[:1], boxes)
    tensor([[1.0000, 0.7500]])
    """
    first, second = without_scores(bboxes1), without_scores(bboxes2)
    return DERIVED["box_iou_rotated"](first, second, mode, aligned, clockwise)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor, *, z_origin: ZOrigin = "center") -> Tensor:
    """`opsc.boxes_iou3d`, with mmcv's argument names.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0], [1, 0, 0, 2, 2, 2, 0]])
    >>> opsc.torch.boxes_iou3d(boxes[:1], boxes)
    tensor([[1.0000, 0.3333]])
    """
    return DERIVED["boxes_iou3d"](boxes_a, boxes_b, z_origin=z_origin)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """`opsc.boxes_overlap_bev`, with mmcv's argument names.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0], [1, 0, 0, 2, 2, 2, 0]])
    >>> opsc.torch.boxes_overlap_bev(boxes[:1], boxes)
    tensor([[4., 2.]])
    """
    return DERIVED["boxes_overlap_bev"](boxes_a, boxes_b)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor, *, z_origin: ZOrigin = "center") -> Tensor:
    """`opsc.diff_iou_rotated_3d`, with mmcv's argument names.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0], [1, 0, 0, 2, 2, 2, 0]])
    >>> opsc.torch.diff_iou_rotated_3d(boxes[0], boxes[1])
    tensor(0.3333)
    """
    return DERIVED["diff_iou_rotated_3d"](box3d1, box3d2, z_origin=z_origin)
