"""Suppression of upright boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import Array, Int, Real, Shape, choice, integer, number
from opsc._core.description import (
    Float,
    Geometry,
    Operator,
    OutputShape,
    Typed,
    Unknown,
    Verbatim,
)
from opsc._core.registry import described_by
from opsc._ops.boxes.suppression import check_detections, comparable, parse_threshold, suppress

_METHODS = {
    "naive": _opsc.DECAY_TO_ZERO,
    "linear": _opsc.DECAY_LINEAR,
    "gaussian": _opsc.DECAY_GAUSSIAN,
}


def _just_below(threshold: float) -> float:
    """The kernel wants an IoU above its threshold, and these operators one at least as large."""
    return math.nextafter(threshold, -1.0) if threshold > 0 else -1.0


@dataclass(eq=False, repr=False)
class NmsUpright(Operator):
    threshold: float
    offset: int

    name = "nms"
    inputs = {"boxes": Float(row=(4,)), "scores": Verbatim(), "labels": Verbatim(optional=True)}
    outputs = {"keep": Typed(dtype=np.int64)}
    static_shapes = False
    runs_on_gpu = checks_values = True

    @classmethod
    def parse(cls, iou_threshold: Real, offset: Int) -> NmsUpright:
        return cls(parse_threshold(iou_threshold), integer("offset", offset, 0, 1))

    def shapes(self, boxes: Shape, scores: Shape, labels: Shape | None) -> list[OutputShape]:
        check_detections(boxes, scores, labels, 4)
        return [(Unknown("kept"),)]

    def forward(self, call: Call, boxes: Array, scores: Array, labels: Array | None) -> Array:
        return suppress(boxes, scores, labels, self.threshold, float(self.offset))


class NmsMatch(NmsUpright):
    name = "nms_match"
    outputs = {"leaders": Typed(dtype=np.int64)}
    static_shapes, runs_on_gpu = True, False

    def shapes(self, boxes: Shape, scores: Shape, labels: Shape | None) -> list[OutputShape]:
        check_detections(boxes, scores, labels, 4)
        return [scores]

    def forward(self, call: Call, boxes: Array, scores: Array, labels: Array | None) -> Array:
        options = _just_below(self.threshold), float(self.offset), _opsc.VIEW_AS_GIVEN
        leaders = call.empty()
        _opsc.nms_match(boxes, comparable(scores), comparable(labels), *options, leaders)
        return leaders


@dataclass(eq=False, repr=False)
class SoftNms(Operator):
    threshold: float
    sigma: float
    min_score: float
    method: int
    offset: int

    name = "soft_nms"
    inputs = {"boxes": Geometry(row=(4,)), "scores": Float(), "labels": Verbatim(optional=True)}
    outputs = {"keep": Typed(dtype=np.int64), "scores": Float()}
    static_shapes = False

    @classmethod
    def parse(
        cls, iou_threshold: Real, sigma: Real, min_score: Real, method: str, offset: Int
    ) -> SoftNms:
        op = cls(
            parse_threshold(iou_threshold),
            number("sigma", sigma, 0),
            number("min_score", min_score),
            choice("method", method, _METHODS),
            integer("offset", offset, 0, 1),
        )
        if op.sigma == 0 and method == "gaussian":
            raise ValueError("sigma must be above 0")
        return op

    def shapes(self, boxes: Shape, scores: Shape, labels: Shape | None) -> list[OutputShape]:
        check_detections(boxes, scores, labels, 4)
        return [(Unknown("kept"),), (Unknown("kept"),)]

    def _least_overlap(self) -> float:
        """Only "naive" changes the score of a box that is not overlapped at all."""
        if self.method == _METHODS["gaussian"]:
            return 0.0
        below = _just_below(self.threshold)
        return below if self.method == _METHODS["naive"] else max(below, 0.0)

    def forward(
        self, call: Call, boxes: Array, scores: Array, labels: Array | None
    ) -> tuple[Array, Array]:
        if self.method == _METHODS["naive"] and self.min_score > 0:
            # A score of 0 is then dropped, so this is hard suppression, which runs in parallel.
            keep = suppress(boxes, scores, labels, self._least_overlap(), float(self.offset))
            left = scores[keep].astype(np.float64)
        else:
            keep, left = np.empty(len(scores), np.int64), np.empty(len(scores))
            arrays = boxes, scores.astype(np.float64), comparable(labels)
            options = self._least_overlap(), float(self.offset), _opsc.VIEW_AS_GIVEN
            _opsc.soft_nms(*arrays, *options, self.method, self.sigma, self.min_score, keep, left)
        count = max(np.count_nonzero(left >= self.min_score), 1)
        return keep[:count], left[:count].astype(scores.dtype)


@described_by(NmsUpright)
def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real,
    labels: ArrayLike | None = None,
    *,
    offset: Int = 0,
) -> Array:
    """Keep each upright box that no kept, better one overlaps too much.

    A box that is not finite, or has a side of 0 or less, is kept and suppresses nothing.

    Parameters
    ----------
    boxes : array_like, shape (N, 4)
        ``(x1, y1, x2, y2)``.
    scores : array_like, shape (N,)
    iou_threshold : float
    labels : array_like, shape (N,), optional
    offset : {0, 1}

    Returns
    -------
    ndarray of int64, shape (K,)
        The kept boxes' indices, by falling score, with ties by lower index.

    Examples
    --------
    >>> boxes, scores = [[0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]], [0.5, 0.9, 0.7]
    >>> opsc.nms(boxes, scores, 0.5), opsc.nms(boxes, scores, 0.5, labels=[0, 1, 1])
    (array([1, 2]), array([1, 2, 0]))
    """
    return Call(NmsUpright.parse(iou_threshold, offset), boxes, scores, labels).forward()


@described_by(NmsMatch)
def nms_match(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real,
    labels: ArrayLike | None = None,
    *,
    offset: Int = 0,
) -> Array:
    """Run `nms`, and say which kept box accounts for each box.

    Parameters
    ----------
    boxes : array_like, shape (N, 4)
        ``(x1, y1, x2, y2)``.
    scores : array_like, shape (N,)
    iou_threshold : float
        Unlike in `nms`, an IoU equal to it is enough.
    labels : array_like, shape (N,), optional
    offset : {0, 1}

    Returns
    -------
    ndarray of int64, shape (N,)
        The index of the best kept box that suppresses each one. A kept box has its own.

    Examples
    --------
    >>> opsc.nms_match([[0, 0, 4, 4], [0, 0, 4, 2], [8, 8, 9, 9]], [0.5, 0.9, 0.7], 0.5)
    array([1, 1, 2])
    """
    return Call(NmsMatch.parse(iou_threshold, offset), boxes, scores, labels).forward()


@described_by(SoftNms)
def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real = 0.3,
    sigma: Real = 0.5,
    min_score: Real = 1e-3,
    method: Literal["naive", "linear", "gaussian"] = "linear",
    labels: ArrayLike | None = None,
    *,
    offset: Int = 0,
) -> tuple[Array, Array]:
    """Lower the scores of upright boxes that better ones overlap, in place of dropping them.

    The best box left is kept and decays the others' scores, until none is left.

    Parameters
    ----------
    boxes : array_like, shape (N, 4)
        ``(x1, y1, x2, y2)``. One that is not finite or has no area takes no part.
    scores : array_like, shape (N,)
    iou_threshold : float
        "naive" and "linear" act on an IoU of at least this. "gaussian" acts on any.
    sigma : float
        The width of the "gaussian" decay.
    min_score : float
        A box whose score is or falls below it is dropped, unless it is the best of all.
    method : {"naive", "linear", "gaussian"}
        A score is multiplied by 0, by ``1 - iou`` or by ``exp(-iou**2 / sigma)``.
    labels : array_like, shape (N,), optional
    offset : {0, 1}

    Returns
    -------
    keep : ndarray of int64, shape (K,)
        Indices by falling decayed score, with ties by lower index.
    scores : ndarray, shape (K,)
        Those boxes' decayed scores.

    Examples
    --------
    >>> opsc.soft_nms([[0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]], [0.8, 0.9, 0.7])
    (array([1, 2, 0]), array([0.9, 0.7, 0.2]))
    """
    op = SoftNms.parse(iou_threshold, sigma, min_score, method, offset)
    return Call(op, boxes, scores, labels).forward()
