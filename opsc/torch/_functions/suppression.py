"""Non-maximum suppression in mmcv's form, which returns the kept boxes with their scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from opsc._core.checks import Real, check_shape, choice
from opsc.torch._functions.boxes import without_scores
from opsc.torch._functions.derived import DERIVED
from opsc.torch._versions import is_compiling, is_exporting

__all__ = ["batched_nms", "nms", "nms_match", "nms_quadri", "nms_rotated", "soft_nms"]


def with_scores(boxes: Tensor, scores: Tensor, keep: Tensor, fields: int = 5) -> Tensor:
    """The kept rows, each followed by its score. ``torch.cat`` refuses float16 under autocast."""
    boxes = boxes.reshape(0, fields) if boxes.ndim == 1 else boxes  # no boxes
    if boxes.dtype == scores.dtype == torch.float32 or is_exporting():
        return torch.cat([boxes.index_select(0, keep), scores.unsqueeze(1)], 1)
    rows = boxes.new_empty(
        keep.shape[0], boxes.shape[1] + 1, dtype=torch.promote_types(boxes.dtype, scores.dtype)
    )
    rows[:, :-1], rows[:, -1] = boxes[keep], scores
    return rows


def upright_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Real,
    offset: int,
    score_threshold: float,
    max_num: int,
    labels: Tensor | None = None,
) -> Tensor:
    if score_threshold > 0:
        if not is_compiling():  # where the two sizes may depend on the data
            check_shape("scores", scores.shape, boxes.shape[0])
        (valid,) = torch.nonzero(scores > score_threshold, as_tuple=True)
        groups = labels if labels is None else labels[valid]
        keep = valid[
            DERIVED["nms"](boxes[valid], scores[valid], iou_threshold, groups, offset=offset)
        ]
    else:
        keep = DERIVED["nms"](boxes, scores, iou_threshold, labels, offset=offset)
    return keep[:max_num] if max_num > 0 else keep


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Real,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
    *,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the kept boxes with their scores, shaped (K, 5), and `opsc.nms`'s indices.

    Parameters
    ----------
    score_threshold : float
        If it is positive, only scores above it count.
    max_num : int
        If it is positive, at most this many boxes stay.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]])
    >>> opsc.torch.nms(boxes, torch.tensor([0.5, 1, 0.25]), 0.5)[1]
    tensor([1, 2])
    """
    keep = upright_nms(boxes, scores, iou_threshold, offset, score_threshold, max_num, labels)
    return with_scores(boxes, scores.index_select(0, keep), keep, 4), keep


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Real = 0.3,
    sigma: Real = 0.5,
    min_score: Real = 1e-3,
    method: Literal["naive", "linear", "gaussian"] = "linear",
    offset: int = 0,
    *,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the boxes that `opsc.soft_nms` keeps, with their decayed scores, and their indices.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]])
    >>> opsc.torch.soft_nms(boxes, torch.tensor([0.5, 1, 0.25]))[0][:, 4]
    tensor([1.0000, 0.2500, 0.1250])
    """
    keep, decayed = DERIVED["soft_nms"](
        boxes, scores, iou_threshold, sigma, min_score, method, labels, offset=offset
    )
    return with_scores(boxes.detach(), decayed, keep, 4), keep


def nms_match(dets: Tensor, iou_threshold: Real) -> list[Tensor]:
    """Return `opsc.nms_match` as a list: each kept box, then those that it suppresses.

    Parameters
    ----------
    dets : Tensor, shape (N, 5)
        ``(x1, y1, x2, y2, score)``. The list and its groups go by falling score.

    Examples
    --------
    >>> opsc.torch.nms_match(torch.tensor([[0, 0, 4, 4, 0.5], [0, 0, 4, 3, 1]]), 0.5)
    [tensor([1, 0])]
    """
    if len(dets) == 0:
        return []
    check_shape("dets", dets.shape, "N", 5)
    leaders = DERIVED["nms_match"](dets[:, :4], dets[:, 4], iou_threshold)
    ranking = dets[:, 4].argsort(descending=True, stable=True)
    places, order = ranking.argsort()[leaders[ranking]].sort(stable=True)
    return list(ranking[order].split(places.unique_consecutive(return_counts=True)[1].tolist()))


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: Real,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Return the kept boxes with their scores, shaped (K, 6), and `opsc.nms_rotated`'s indices.

    Parameters
    ----------
    dets : Tensor, shape (N, 5)
        ``(x, y, w, h, angle)``. A sixth column is ignored.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 4, 4, 0], [0, 0, 4, 3, 0]])
    >>> opsc.torch.nms_rotated(boxes, torch.tensor([0.5, 1]), 0.5)
    (tensor([[0., 0., 4., 3., 0., 1.]]), tensor([1]))
    """
    keep = DERIVED["nms_rotated"](without_scores(dets), scores, iou_threshold, labels, clockwise)
    return with_scores(dets, scores.index_select(0, keep), keep), keep


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: Real, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the kept corners with their scores, shaped (K, 9), and `opsc.nms_quadri`'s indices.

    Parameters
    ----------
    dets : Tensor, shape (N, 8)
        ``(x, y)`` of each corner in turn. A ninth column is ignored.

    Examples
    --------
    >>> quads = torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4], [0, 0, 4, 0, 4, 3, 0, 3]])
    >>> opsc.torch.nms_quadri(quads, torch.tensor([0.5, 1]), 0.5)
    (tensor([[0., 0., 4., 0., 4., 3., 0., 3., 1.]]), tensor([1]))
    """
    keep = DERIVED["nms_quadri"](without_scores(dets, 8), scores, iou_threshold, labels)
    return with_scores(
        dets.flatten(1) if dets.ndim > 2 else dets, scores.index_select(0, keep), keep, 8
    ), keep


BY_LABEL: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {
    "nms": nms,
    "soft_nms": soft_nms,
    "nms_rotated": nms_rotated,
    "nms_quadri": nms_quadri,
}


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """Run `opsc.nms` or its kin in each class, and return the boxes with scores, and indices.

    Parameters
    ----------
    boxes : Tensor, shape (N, 4), (N, 5) or (N, 8)
        As the chosen function takes them.
    idxs : Tensor, shape (N,)
        Each box's class.
    nms_cfg : dict or None
        A "type" ("nms", "soft_nms", "nms_rotated" or "nms_quadri") and that function's options.
        It may hold "max_num", and "split_thr", which has no effect. None only sorts by score.
    class_agnostic : bool
        Ignore the classes.

    Examples
    --------
    >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]])
    >>> scores, classes = torch.tensor([0.5, 1, 0.25]), torch.tensor([0, 1, 1])
    >>> opsc.torch.batched_nms(boxes, scores, classes, {"iou_threshold": 0.5})[1]
    tensor([1, 0, 2])
    """
    if nms_cfg is None:
        ranked, keep = scores.sort(descending=True, stable=True)
        return with_scores(boxes, ranked, keep, 4), keep
    options = dict(nms_cfg)
    idxs = idxs.to(boxes.device) if isinstance(idxs, Tensor) else idxs  # as mmcv allows
    function = choice("nms_cfg's type", options.pop("type", "nms"), BY_LABEL)
    options.pop("split_thr", None)
    max_num = options.pop("max_num", -1)
    if not options.pop("class_agnostic", class_agnostic):
        options["labels"] = idxs.expand(boxes.shape[0])
    dets, keep = function(boxes, scores, **options)
    return (dets[:max_num], keep[:max_num]) if max_num > 0 else (dets, keep)
