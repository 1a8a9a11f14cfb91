"""Non-maximum suppression of rotated boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Real,
    Shape,
    flag,
)
from opsc._core.description import (
    Float,
    Operator,
    OutputShape,
    Typed,
    Unknown,
    Verbatim,
)
from opsc._core.registry import described_by
from opsc._ops.boxes.suppression import check_detections, parse_threshold, suppress


@dataclass(eq=False, repr=False)
class Nms(Operator):
    threshold: float
    clockwise: bool

    outputs = {"keep": Typed(dtype=np.int64)}
    static_shapes = False
    runs_on_gpu = checks_values = True
    box_fields: ClassVar[int]
    view: ClassVar[int]  # of the rows, as 2D boxes

    @classmethod
    def parse(cls, iou_threshold: Real, clockwise: bool = True) -> Nms:
        threshold = min(parse_threshold(iou_threshold), 1.0)
        return cls(threshold, flag("clockwise", clockwise))

    def shapes(self, boxes: Shape, scores: Shape, labels: Shape | None) -> list[OutputShape]:
        check_detections(boxes, scores, labels, self.box_fields)
        return [(Unknown("kept"),)]

    def forward(self, call: Call, boxes: Array, scores: Array, labels: Array | None) -> Array:
        view = self.view if self.clockwise else _opsc.VIEW_MIRRORED
        return suppress(boxes, scores, labels, self.threshold, view=view)


class NmsRotated(Nms):
    name = "nms_rotated"
    inputs = {"boxes": Float(row=(5,)), "scores": Verbatim(), "labels": Verbatim(optional=True)}
    box_fields, view = 5, _opsc.VIEW_AS_GIVEN


class Nms3d(Nms):
    name = "nms3d"
    inputs = {**NmsRotated.inputs, "boxes": Float(row=(7,))}
    box_fields, view = 7, _opsc.VIEW_FROM_ABOVE


class Nms3dNormal(Nms3d):
    name = "nms3d_normal"
    view = _opsc.VIEW_UNTURNED


@described_by(NmsRotated)
def nms_rotated(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: Real,
    labels: ArrayLike | None = None,
    clockwise: bool = True,
) -> Array:
    """Keep each rotated rectangle that no kept, better one overlaps too much.

    A box that is not finite, or has a side of 0 or less, is kept and suppresses nothing.

    Parameters
    ----------
    boxes : array_like, shape (N, 5)
        ``(x, y, w, h, angle)``, with the angle in radians.
    scores : array_like, shape (N,)
    iou_threshold : float
    labels : array_like, shape (N,), optional
    clockwise : bool

    Returns
    -------
    ndarray of int64, shape (K,)
        The kept boxes' indices, by falling score, with ties by lower index.

    Examples
    --------
    >>> boxes = [[0, 0, 4, 2, 0], [0, 0, 4, 2, np.pi], [9, 9, 4, 2, 0]]
    >>> opsc.nms_rotated(boxes, [0.5, 0.9, 0.7], 0.5)
    array([1, 2])
    """
    return Call(NmsRotated.parse(iou_threshold, clockwise), boxes, scores, labels).forward()


@described_by(Nms3d)
def nms3d(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: Real, labels: ArrayLike | None = None
) -> Array:
    """Run `nms_rotated` on 3D boxes as seen from above.

    Parameters
    ----------
    boxes : array_like, shape (N, 7)
        ``(x, y, z, dx, dy, dz, yaw)``. ``z`` and ``dz`` are ignored.
    scores : array_like, shape (N,)
    iou_threshold : float
    labels : array_like, shape (N,), optional

    Returns
    -------
    ndarray of int64, shape (K,)

    Examples
    --------
    >>> opsc.nms3d([[0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 1, 1, 1.5]], [0.9, 0.8], 0.5)
    array([0, 1])
    """
    return Call(Nms3d.parse(iou_threshold), boxes, scores, labels).forward()


@described_by(Nms3dNormal)
def nms3d_normal(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: Real, labels: ArrayLike | None = None
) -> Array:
    """Run `nms3d` with every yaw taken as 0.

    Parameters
    ----------
    boxes : array_like, shape (N, 7)
        ``(x, y, z, dx, dy, dz, yaw)``. ``z``, ``dz`` and ``yaw`` are ignored.
    scores : array_like, shape (N,)
    iou_threshold : float
    labels : array_like, shape (N,), optional

    Returns
    -------
    ndarray of int64, shape (K,)

    Examples
    --------
    >>> opsc.nms3d_normal([[0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 1, 1, 1.5]], [0.9, 0.8], 0.5)
    array([0])
    """
    return Call(Nms3dNormal.parse(iou_threshold), boxes, scores, labels).forward()
