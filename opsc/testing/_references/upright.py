"""Overlaps and suppression of upright boxes."""

import math
from typing import Any

import numpy as np

from .types import Array, Arrays, Gradients


def bbox_overlaps(
    boxes1: Array, boxes2: Array, mode: str = "iou", aligned: bool = False, offset: int = 0
) -> Array:
    def area(x1: float, y1: float, x2: float, y2: float) -> float:
        return (x2 + offset - x1) * (y2 + offset - y1)

    output = np.full(len(boxes1) if aligned else (len(boxes1), len(boxes2)), np.nan)
    for place in np.ndindex(output.shape):
        a, b = boxes1[place[0]].tolist(), boxes2[place[-1]].tolist()
        if all(map(math.isfinite, a + b)):
            w, h = (max(min(a[k + 2], b[k + 2]) + offset - max(a[k], b[k]), 0) for k in (0, 1))
            whole = area(*a) if mode == "iof" else area(*a) + area(*b) - w * h
            output[place] = w * h / max(whole, offset) if w * h else 0
    return output


def bbox_overlaps_backward(
    grad: Array,
    boxes1: Array,
    boxes2: Array,
    mode: str = "iou",
    aligned: bool = False,
    offset: int = 0,
) -> Gradients:
    """Where two edges are flush, each gets half of the intersection's slope."""
    results = [np.zeros(boxes1.shape), np.zeros(boxes2.shape)]
    overlaps = bbox_overlaps(boxes1, boxes2, mode, aligned, offset)
    for place in zip(*np.nonzero(overlaps)):
        rows, value = (place[0], place[-1]), overlaps[place]
        pair = np.array([boxes1[rows[0]], boxes2[rows[1]]])
        sides = pair[:, 2:] + offset - pair[:, :2]
        common = pair[:, 2:].min(0) + offset - pair[:, :2].max(0)
        whole = sides[0].prod() if mode == "iof" else sides.prod(1).sum() - common.prod()
        for box, edge in np.ndindex(2, 4):
            sign, across = 1 if edge > 1 else -1, 1 - edge % 2
            beyond = sign * (pair[box, edge] - pair[1 - box, edge])
            by_common = sign * common[across] * (1 if beyond < 0 else 0.5 if beyond == 0 else 0)
            by_area = sign * sides[box, across]
            by_whole = by_area * (box == 0) if mode == "iof" else by_area - by_common
            slope = (by_common - value * by_whole * (whole >= offset)) / max(whole, offset)
            results[box][rows[box], edge] += grad[place] * slope
    return results


def _rivalry(boxes: Array, labels: Array | None, offset: int) -> Array:
    """The IoU of each pair, and NaN for those that cannot affect each other."""
    low, high = boxes[:, :2], boxes[:, 2:] + offset
    sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    common, areas = sides.clip(0).prod(2), (high - low).prod(1)
    proper: Any = np.isfinite(boxes).all(1) & (high > low).all(1)
    meet = proper[:, None] & proper & (True if labels is None else labels[:, None] == labels)
    return np.where(meet, common / (areas[:, None] + areas - common), np.nan)


def _leaders(beats: Array, scores: Array) -> dict[int, int]:
    leaders: dict[int, int] = {}
    for j in sorted(range(len(scores)), key=lambda j: -scores[j].item()):
        leaders[j] = next((i for i in leaders if leaders[i] == i and beats[i, j]), j)
    return leaders


def nms(
    boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None, offset: int = 0
) -> Array:
    leaders = _leaders(_rivalry(boxes, labels, offset) > iou_threshold, scores)
    return np.array([i for i in leaders if leaders[i] == i], np.int64)


def nms_match(
    boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None, offset: int = 0
) -> Array:
    leaders = _leaders(_rivalry(boxes, labels, offset) >= iou_threshold, scores)
    return np.array([leaders[i] for i in range(len(boxes))], np.int64)


def soft_nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 0.001,
    method: str = "linear",
    labels: Array | None = None,
    offset: int = 0,
) -> Arrays:
    iou, left, kept = _rivalry(boxes, labels, offset), dict(enumerate(scores.tolist())), {}
    while left:
        best = max(left, key=left.__getitem__)
        kept[best] = left.pop(best)
        for j in list(left):
            if left[j] >= min_score and method == "gaussian" and iou[best, j] > 0:
                left[j] *= math.exp(-(iou[best, j] ** 2) / sigma)
            elif left[j] >= min_score and method != "gaussian" and iou[best, j] >= iou_threshold:
                left[j] = (
                    0 if method == "naive" or iou[best, j] == 1 else left[j] * (1 - iou[best, j])
                )
            if left[j] < min_score:
                del left[j]
    keep = sorted(kept, key=lambda i: (-kept[i], i))
    return np.array(keep, np.int64), np.array([kept[i] for i in keep], np.float64)
