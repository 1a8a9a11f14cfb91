"""What every kind of non-maximum suppression shares: ranking, grouping by label, and the call."""

from __future__ import annotations

import math

import numpy as np

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.checks import Array, Real, Shape, check_shape, number
from opsc._core.device import DeviceArray


def parse_threshold(iou_threshold: Real) -> float:
    return number("iou_threshold", iou_threshold, 0, finite=False)


def check_detections(boxes: Shape, scores: Shape, labels: Shape | None, fields: int) -> None:
    check_shape("boxes", boxes, "N", fields)
    check_shape("scores", scores, boxes[0])
    if labels is not None:
        check_shape("labels", labels, boxes[0])


def _with_ties_by_index(order: Array, values: Array) -> Array:
    """NumPy's unstable sort is vectorised, and several times faster even with this after it."""
    ordered = values.take(order)
    is_new = ordered[1:] != ordered[:-1]
    if np.count_nonzero(is_new) == len(is_new):
        return order
    base = np.concatenate([[0], is_new.cumsum(dtype=np.int64)]) * len(order)
    return np.sort(base + order) - base


def rank(scores: Array) -> Array:
    """The indices by falling score, with ties by lower index."""
    if scores.dtype.char in "fd" and scores.dtype.isnative:
        order = np.empty(len(scores), np.int64)
        has_nan = _opsc.rank_scores(scores, order)
    else:
        scores = scores.copy()  # NumPy's sort can leave an array that changes under it
        order = _with_ties_by_index(scores.argsort()[::-1].copy(), scores)
        has_nan = len(order) and math.isnan(scores[order[0]])
    if has_nan:
        raise ValueError("scores must not hold NaN")
    return order


def _stable_order(labels: Array) -> Array:
    """Classes are usually small integers, which NumPy sorts by radix."""
    if labels.dtype.kind in "iu" and np.array_equal(narrow := labels.astype(np.uint8), labels):
        return narrow.argsort(kind="stable")
    return _with_ties_by_index(labels.argsort(), labels)


def group_by_label(order: Array, labels: Array | None) -> tuple[Array, Array | None]:
    """The indices with equal labels together, and whether each one starts a group."""
    if labels is None:
        return order, None
    ranked = labels[order]
    by_label = _stable_order(ranked)
    grouped, starts_group = ranked[by_label], np.zeros(len(order), bool)
    starts_group[1:] = grouped[1:] != grouped[:-1]
    return order[by_label], starts_group


def find_leaders(
    boxes: Array,
    ranking: Array,
    labels: Array | None,
    threshold: float,
    offset: float = 0.0,
    view: int = _opsc.VIEW_AS_GIVEN,
) -> Array:
    """For each box, the index of the best kept box with an IoU above `threshold`, or its own."""
    order, starts_group = group_by_label(ranking, labels)
    leaders = np.empty(len(order), np.int64)
    _opsc.nms(boxes, order, starts_group, threshold, offset, view, leaders)
    return leaders


def _comparable(values: Array) -> Array:
    """In a dtype that a GPU's kernel reads, and that holds each of them exactly."""
    if values.dtype.itemsize == 8 or values.dtype == np.float32:
        return values
    return values.astype(np.int64 if values.dtype.kind in "iub" else np.float32)


def suppress(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    threshold: float,
    offset: float = 0.0,
    view: int = _opsc.VIEW_AS_GIVEN,
) -> Array:
    """The indices of the boxes that are kept, by falling score."""
    options = threshold, offset, view
    if isinstance(boxes, DeviceArray):
        keep = empty(boxes, boxes.shape[:1], np.dtype(np.int64))
        groups = None if labels is None else _comparable(labels)
        return keep[: _opsc.gpu_nms(boxes, _comparable(scores), groups, *options, keep)]
    ranking = rank(scores)
    if labels is None:
        return _opsc.nms(boxes, ranking, None, *options, None)[0]
    return ranking[find_leaders(boxes, ranking, labels, *options)[ranking] == ranking]
