"""Conversions between rotated rectangles and their corners. Both compute in float64."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc._core.call import Call
from opsc._core.checks import (
    Array,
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

# Each corner as a multiple of (w, h).
_ALONG_W = np.array([0.5, -0.5, -0.5, 0.5])
_ALONG_H = np.array([0.5, 0.5, -0.5, -0.5])

# The start of the angle's range, and whether w is the longer side.
_CONVENTIONS = {
    "le90": (-np.pi / 2, True),
    "le135": (-np.pi / 4, True),
    "oc": (0.0, False),
    "oc_negative": (-np.pi / 2, False),
}


def _corner_offsets(boxes: Array) -> tuple[Array, Array, Array, Array]:
    """Returns x and y from the centre, shaped (..., 4), with the angle's cosine and sine."""
    angle = boxes[..., 4:].astype(np.float64)
    cos, sin = np.cos(angle), np.sin(angle)
    u, v = boxes[..., 2:3] * _ALONG_W, boxes[..., 3:4] * _ALONG_H
    return u * cos - v * sin, u * sin + v * cos, cos, sin


class BoxesToCorners(Operator):
    name = "boxes_to_corners"
    inputs = {"boxes": Float(grad=True, row=(5,))}
    outputs = {"output": Float(grad=True)}

    def shapes(self, boxes: Shape) -> list[Shape]:
        check_shape("boxes", boxes, ..., 5)
        return [(*boxes[:-1], 4, 2)]

    def forward(self, call: Call, boxes: Array) -> Array:
        with np.errstate(all="ignore"):
            x, y, _, _ = _corner_offsets(boxes)
            return np.stack([boxes[..., :1] + x, boxes[..., 1:2] + y], axis=-1)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        boxes, gx, gy = inputs[0], grads[0][..., 0], grads[0][..., 1]
        with np.errstate(all="ignore"):
            x, y, cos, sin = _corner_offsets(boxes)
            by_w, by_h = _ALONG_W * (gx * cos + gy * sin), _ALONG_H * (gy * cos - gx * sin)
            return (np.stack([gx, gy, by_w, by_h, gy * x - gx * y], axis=-1).sum(-2),)


def _least_rectangles(corners: Array) -> Array:
    """Fits (N, 4, 2) points. The best rectangle has a side through two of them, so try all six."""
    # Sorted by x and then y, so that nothing depends on the given order. Adding 0 clears -0.
    points = np.sort((np.ascontiguousarray(corners, np.float64) + 0).view(np.complex128)[..., 0])
    origin = np.stack([points[:, 0].real, points[:, 0].imag])
    x, y = np.stack([points.real.T, points.imag.T]) - origin[:, None]  # each (4, N)
    least, best = np.full(len(corners), np.inf), np.zeros((5, len(corners)))
    for tail, head in itertools.combinations(range(4), 2):
        angle = np.arctan2(y[head] - y[tail], x[head] - x[tail])
        cos, sin = np.cos(angle), np.sin(angle)
        u, v = x * cos + y * sin, y * cos - x * sin
        w, h = np.ptp(u, axis=0), np.ptp(v, axis=0)
        mid_u, mid_v = u.min(0) + w / 2, v.min(0) + h / 2
        fit = [mid_u * cos - mid_v * sin, mid_u * sin + mid_v * cos, w, h, angle]
        smaller = w * h < least - 1e-15 * (w + h) ** 2  # by more than rounding
        np.copyto(best, fit, where=smaller | ((tail, head) == (0, 1)))
        np.copyto(least, w * h, where=smaller)
    best[:2] += origin
    return best


@dataclass(frozen=True)
class CornersToBoxes(Operator):
    start: float
    long_edge: bool

    name = "corners_to_boxes"
    inputs = {"corners": Float(row=(4, 2))}

    @classmethod
    def parse(cls, convention: str) -> CornersToBoxes:
        return cls(*choice("convention", convention, _CONVENTIONS))

    def shapes(self, corners: Shape) -> list[Shape]:
        check_shape("corners", corners, ..., 4, 2)
        return [(*corners[:-2], 5)]

    def forward(self, call: Call, corners: Array) -> Array:
        with np.errstate(all="ignore"):
            x, y, w, h, angle = _least_rectangles(corners.reshape(-1, 4, 2))
            # The open end of a range is tested after rounding, which may land on it.
            dtype = call.plan.dtypes[0]
            if self.long_edge:
                swap = w < h
                angle = (angle + swap * (np.pi / 2) - self.start) % np.pi + self.start
                angle[angle.astype(dtype) >= dtype.type(self.start + np.pi)] = self.start
            else:
                turns, angle = np.divmod(angle, np.pi / 2)
                if self.start < 0:
                    turns, angle = turns + 1, angle + self.start
                at_zero = angle.astype(dtype) == 0
                angle[at_zero] = self.start or np.pi / 2
                swap = (turns % 2 == 1) ^ at_zero
        boxes = np.stack([x, y, np.where(swap, h, w), np.where(swap, w, h), angle], axis=-1)
        boxes[~np.isfinite(corners).all((-2, -1)).ravel()] = np.nan
        return boxes.reshape(*corners.shape[:-2], 5)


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
    """Return the rectangle of least area around each set of four points.

    Parameters
    ----------
    corners : array_like, shape (..., 4, 2)
        Every order gives the same box. A point that is not finite gives a box of NaN.
    convention : {"le90", "le135", "oc", "oc_negative"}
        The first two have ``w >= h``, with the angle in ``[-pi/2, pi/2)`` or ``[-pi/4, 3*pi/4)``.
        "oc" has the angle in ``(0, pi/2]``, as mmrotate 0.x and OpenCV 4.11 do. "oc_negative" has
        it in ``[-pi/2, 0)``, which is "oc" in mmrotate 1.x, and what OpenCV 5 gives.

    Returns
    -------
    ndarray, shape (..., 5)

    Examples
    --------
    >>> opsc.corners_to_boxes([[12, 21], [8, 21], [8, 19], [12, 19]]).round(6)
    array([10., 20.,  4.,  2.,  0.])
    """
    return Call(CornersToBoxes.parse(convention), corners).forward()
