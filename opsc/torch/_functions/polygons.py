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
    """`opsc.box_iou_quadri`. A ninth column, of scores, is ignored.

    Parameters
    ----------
    bboxes1, bboxes2 : Tensor, shapes (N, 8) and (K, 8)
        ``(x, y)`` of each corner in turn.

    Examples
    --------
    >>> quads = torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4], [0, 0, 4, 0, 4, 3, 0, 3]])
    >>> opsc.torch.box_iou_quadri(quads[:1], quads)
    tensor([[1.0000, 0.7500]])
    """
    first, second = without_scores(bboxes1, 8), without_scores(bboxes2, 8)
    return DERIVED["box_iou_quadri"](first, second, mode, aligned)


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """`opsc.points_in_polygons`, as float32.

    Examples
    --------
    >>> quads = torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4], [0, 0, 4, 0, 4, 3, 0, 3]])
    >>> opsc.torch.points_in_polygons(torch.tensor([[1, 3.5]]), quads)
    tensor([[1., 0.]])
    """
    return DERIVED["points_in_polygons"](points, polygons).byte().float()  # sooner than from bool
