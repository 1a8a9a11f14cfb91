"""Quadrilaterals, in mmcv's form."""

from __future__ import annotations

from typing import Literal

from torch import Tensor

from opsc.torch._functions.boxes import without_scores
from opsc.torch._functions.derived import DERIVED

__all__ = ["box_iou_quadri", "points_in_polygons"]


def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: Literal["iou", "iof"] = "iou", aligned: bool = False
) -> Tensor:
    """`opsc.box_iou_quadri`. A ninth column, of scores, is ignored."""
    first, second = without_scores(bboxes1, 8), without_scores(bboxes2, 8)
    return DERIVED["box_iou_quadri"](first, second, mode, aligned)


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """`opsc.points_in_polygons`, as float32."""
    return DERIVED["points_in_polygons"](points, polygons).float()
