"""What every kind of non-maximum suppression shares: the checks and the call."""

from __future__ import annotations

from typing import Any

import numpy as np

from opsc import _opsc
from opsc._core.arrays import empty, trimmed
from opsc._core.checks import Array, Real, Shape, check_shape, number

_INT64 = np.dtype(np.int64)
_COMPARABLE = {*map(np.dtype, (np.float32, np.float64, np.int64, np.uint64))}


def parse_threshold(iou_threshold: Real) -> float:
    return number("iou_threshold", iou_threshold, 0, finite=False)


def check_detections(boxes: Shape, scores: Shape, labels: Shape | None, fields: int) -> None:
    check_shape("boxes", boxes, "N", fields)
    check_shape("scores", scores, boxes[0])
    if labels is not None:
        check_shape("labels", labels, boxes[0])


def comparable(values: Array | None) -> Any:
    """Scores or labels in a dtype that the kernels read, and that holds each of them exactly."""
    if values is None or values.dtype in _COMPARABLE:
        return values
    if values.dtype.itemsize == 8:
        return values.astype(values.dtype.newbyteorder("="))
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
    keep = empty(boxes, boxes.shape[:1], _INT64)
    count = _opsc.nms(boxes, comparable(scores), comparable(labels), threshold, offset, view, keep)
    return trimmed(keep, count)
