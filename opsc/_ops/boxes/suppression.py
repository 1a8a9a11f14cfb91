"""What every kind of non-maximum suppression shares: ranking, grouping by label, and the call."""

from __future__ import annotations

import math

import numpy as np

from opsc import _opsc
from opsc._core.checks import Array, Real, Shape, check_shape, number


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
    base = np.concatenate([[0], is_new.cumsum()]) * len(order)
    return np.sort(base + order) - base


def rank(scores: Array) -> Array:
    """The indices by falling score, with ties by lower index."""
    if len(scores) and math.isnan(scores[scores.argmax()]):
        raise ValueError("scores must not hold NaN")
    if scores.dtype not in (np.float32, np.float64):
        scores = scores.copy()  # NumPy's sort can leave an array that changes under it
        return _with_ties_by_index(scores.argsort()[::-1].copy(), scores)
    order = np.empty(len(scores), np.int64)
    _opsc.rank_scores(scores, order)
    return order


def _stable_order(labels: Array) -> Array:
    """Classes are usually small integers, which NumPy sorts by radix."""
    if labels.dtype.kind in "iu" and np.array_equal(narrow := labels.astype(np.uint8), labels):
        return narrow.argsort(kind="stable")
    return _with_ties_by_index(labels.argsort(), labels)


def group_by_label(order: Array, labels: Array | None) -> tuple[Array, Array]:
    """The indices with equal labels together, and whether each one starts a group."""
    starts_group = np.zeros(len(order), bool)
    if labels is not None:
        ranked = labels[order]
        by_label = _stable_order(ranked)
        order, grouped = order[by_label], ranked[by_label]
        starts_group[1:] = grouped[1:] != grouped[:-1]
    return order, starts_group


def _leaders_in_order(
    boxes: Array, order: Array, starts_group: Array, threshold: float, offset: float
) -> Array:
    leaders = np.empty(len(order), np.int64)
    _opsc.nms(boxes.take(order, 0), starts_group, threshold, offset, leaders)
    return leaders


def find_leaders(
    boxes: Array, ranking: Array, labels: Array | None, threshold: float, offset: float = 0.0
) -> Array:
    """For each box, the index of the best kept box with an IoU above `threshold`, or its own."""
    order, starts_group = group_by_label(ranking, labels)
    leaders = np.empty(len(order), np.int64)
    leaders[order] = order[_leaders_in_order(boxes, order, starts_group, threshold, offset)]
    return leaders


def suppress(
    boxes: Array, scores: Array, labels: Array | None, threshold: float, offset: float = 0.0
) -> Array:
    """The indices of the boxes that are kept, by falling score."""
    ranking = rank(scores)
    order, starts_group = group_by_label(ranking, labels)
    leaders = _leaders_in_order(boxes, order, starts_group, threshold, offset)
    kept = order[leaders == np.arange(len(leaders))]
    if labels is None:
        return kept
    is_kept = np.zeros(len(ranking), bool)
    is_kept[kept] = True
    return ranking[is_kept[ranking]]
