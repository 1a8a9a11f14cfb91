"""Conversions between rotated rectangles and their corners. Both compute in float64."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Dtype,
    Shape,
    check_shape,
    choice,
)
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Needed,
    Operator,
)
from opsc._core.registry import described_by

# The start of the angle's range, and whether w is the longer side.
_CONVENTIONS = {
    "le90": (-np.pi / 2, True),
    "le135": (-np.pi / 4, True),
    "oc": (0.0, False),
    "oc_negative": (-np.pi / 2, False),
}


class BoxesToCorners(Operator):
    name = "boxes_to_corners"
    inputs = {"boxes": Float(grad=True, row=(5,))}
    outputs = {"output": Float(grad=True)}
    runs_on_gpu = True

    def shapes(self, boxes: Shape) -> list[Shape]:
        check_shape("boxes", boxes, ..., 5)
        return [(*boxes[:-1], 4, 2)]

    def forward(self, call: Call, boxes: Array) -> Array:
        output = call.empty()
        _opsc.boxes_to_corners_forward(boxes.reshape(-1, 5), output.reshape(-1, 8))
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        boxes = inputs[0].reshape(-1, 5)
        grad_boxes = empty(boxes, boxes.shape)
        _opsc.boxes_to_corners_backward(boxes, grads[0].reshape(-1, 8), grad_boxes)
        return [grad_boxes]


@functools.cache
def _angle_limits(start: float, long_edge: bool, dtype: Dtype) -> tuple[float, float]:
    """Both ends, inclusive. The open one is stepped back from, so that rounding cannot reach it."""
    tiny = float(np.finfo(dtype).tiny)
    if long_edge:
        return start, float(np.nextafter(dtype.type(start + np.pi), dtype.type(0)))
    return (start, -tiny) if start < 0 else (tiny, np.pi / 2)


@dataclass(eq=False, repr=False)
class CornersToBoxes(Operator):
    start: float
    long_edge: bool

    name = "corners_to_boxes"
    inputs = {"corners": Float(row=(4, 2))}

    @classmethod
    def parse(cls, convention: str) -> CornersToBoxes:
        return cls(*choice("convention", convention, _CONVENTIONS))

    def shapes(self, corners: Shape) -> list[Shape]:
        check_shape("corners", corners, ..., "P", 2)
        if corners[-2] == 0:
            raise ValueError(f"corners must have a point in each set, got shape {tuple(corners)}")
        return [(*corners[:-2], 5)]

    def forward(self, call: Call, corners: Array) -> Array:
        output = call.empty()
        lowest, highest = _angle_limits(self.start, self.long_edge, call.plan.dtypes[0])
        points = corners.reshape(-1, 2 * corners.shape[-2])
        _opsc.fit_rectangles(points, lowest, highest, self.long_edge, output.reshape(-1, 5))
        return output


@described_by(BoxesToCorners)
def boxes_to_corners(boxes: ArrayLike) -> Array:
    """Return the four corners of each rotated rectangle.

    Parameters
    ----------
    boxes : array_like, shape (..., 5)
        ``(x, y, w, h, angle)``. The angle is in radians, and turns the +x axis towards +y.

    Returns
    -------
    ndarray, shape (..., 4, 2)
        In the box's own frame: ``(+w, +h) / 2``, ``(-w, +h) / 2``, ``(-w, -h) / 2`` and
        ``(+w, -h) / 2``.

    Examples
    --------
    >>> opsc.boxes_to_corners([10, 20, 4, 2, 0]).tolist()
    [[12.0, 21.0], [8.0, 21.0], [8.0, 19.0], [12.0, 19.0]]
    >>> opsc.boxes_to_corners_backward(1.0, [10, 20, 4, 2, 0])
    array([4., 4., 0., 0., 0.])
    """
    return Call(BoxesToCorners(), boxes).forward()


@described_by(CornersToBoxes)
def corners_to_boxes(
    corners: ArrayLike, convention: Literal["le90", "le135", "oc", "oc_negative"] = "le90"
) -> Array:
    """Return the rectangle of least area around each set of points.

    Parameters
    ----------
    corners : array_like, shape (..., P, 2)
        Every order gives the same box. A point that is not finite gives a box of NaN.
    convention : {"le90", "le135", "oc", "oc_negative"}
        The first two have ``w >= h``, with the angle in ``[-pi/2, pi/2)`` or ``[-pi/4, 3*pi/4)``.
        "oc" has the angle in ``(0, pi/2]``, as mmrotate 0.x and OpenCV 4.11 do. "oc_negative" has
        it in ``[-pi/2, 0)``, which is "oc" in mmrotate 1.x, and what OpenCV 5 gives.

    Returns
    -------
    ndarray, shape (..., 5)
        ``(x, y, w, h, angle)``. The angle is in radians, and turns +x towards +y, so
        `roi_align_rotated` needs ``clockwise=True``: see the manual's recipe "Cropping rotated
        boxes".

    Examples
    --------
    >>> opsc.corners_to_boxes([[12, 21], [8, 21], [8, 19], [12, 19]]).round(6)
    array([10., 20.,  4.,  2.,  0.])
    """
    return Call(CornersToBoxes.parse(convention), corners).forward()
