"""The overlaps of upright boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import Array, Int, Shape, check_shape, choice, flag, integer
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator
from opsc._core.registry import described_by


@dataclass(eq=False, repr=False)
class BboxOverlaps(Operator):
    over_first: bool
    aligned: bool
    offset: int

    name = "bbox_overlaps"
    inputs = {"boxes1": Float(grad=True, row=(4,)), "boxes2": Float(grad=True, row=(4,))}
    outputs = {"output": Float(grad=True)}

    @classmethod
    def parse(cls, mode: str, aligned: bool, offset: Int) -> BboxOverlaps:
        over_first = choice("mode", mode, {"iou": False, "iof": True})
        return cls(over_first, flag("aligned", aligned), integer("offset", offset, 0, 1))

    def shapes(self, boxes1: Shape, boxes2: Shape) -> list[Shape]:
        check_shape("boxes1", boxes1, "M", 4)
        check_shape("boxes2", boxes2, boxes1[0] if self.aligned else "K", 4)
        return [boxes1[:1] if self.aligned else (boxes1[0], boxes2[0])]

    def _fill(self, output: Array, boxes1: Array, boxes2: Array) -> Array:
        options = self.aligned, self.over_first, float(self.offset)
        _opsc.bbox_overlaps(boxes1, boxes2, *options, np.atleast_2d(output))
        return output

    def forward(self, call: Call, boxes1: Array, boxes2: Array) -> Array:
        return self._fill(call.empty(), boxes1, boxes2)

    def _slopes(self, pairs: Array) -> Array:
        """Of (2, P, 4) boxes that overlap, in the same shape. Flush edges share their slope."""
        outward = np.array([-1, -1, 1, 1])
        reach = pairs * outward  # how far out each edge is
        share = (1 - np.sign(reach - reach[::-1])) / 2  # of the intersection's edge

        def area_and_slopes(edges: Array) -> tuple[Array, Array]:
            sides = edges[..., :2] + edges[..., 2:] + self.offset
            return sides.prod(-1, keepdims=True), sides[..., [1, 0, 1, 0]] * outward

        (common, by_common), (areas, by_whole) = map(area_and_slopes, (reach.min(0), reach))
        by_common = by_common * share
        if self.over_first:
            whole, by_whole[1] = areas[0], 0
        else:
            whole, by_whole = areas.sum(0) - common, by_whole - by_common
        divisor = np.maximum(whole, self.offset)
        return (by_common - (whole >= self.offset) * common / divisor * by_whole) / divisor

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        overlaps = self._fill(np.empty(grads[0].shape, grads[0].dtype), *inputs)
        places = overlaps.nonzero()
        owners = places[0], places[-1]
        pairs = np.array([boxes[rows] for boxes, rows in zip(inputs, owners)], np.float64)
        with np.errstate(all="ignore"):
            upstream = np.where(np.isnan(overlaps[places]), np.nan, grads[0][places])
            terms = self._slopes(pairs) * upstream[:, None]
        return [
            np.stack([np.bincount(rows, column, len(boxes)) for column in own.T], 1)
            for boxes, rows, own in zip(inputs, owners, terms)
        ]


@described_by(BboxOverlaps)
def bbox_overlaps(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    offset: Int = 0,
) -> Array:
    """Return the IoU of every pair of upright boxes from two sets.

    A box with a side of 0 or less overlaps nothing, and gives 0. One that is not finite gives NaN.

    Parameters
    ----------
    boxes1, boxes2 : array_like, shapes (M, 4) and (K, 4)
        ``(x1, y1, x2, y2)``.
    mode : {"iou", "iof"}
        "iof" divides the intersection by the first box's area, not by the union.
    aligned : bool
        Compare only box ``i`` with box ``i``. M must then equal K.
    offset : {0, 1}
        Added to each side's length, and the least divisor. 1 suits inclusive pixel indices.

    Returns
    -------
    ndarray, shape (M, K), or (M,) if aligned

    Examples
    --------
    >>> opsc.bbox_overlaps([[0, 0, 2, 2]], [[0, 0, 4, 2], [8, 8, 9, 9]])
    array([[0.5, 0. ]])
    >>> opsc.bbox_overlaps_backward(1.0, [[1, 1, 3, 3]], [[0, 0, 4, 4]])[0]
    array([[-0.125, -0.125,  0.125,  0.125]])
    """
    return Call(BboxOverlaps.parse(mode, aligned, offset), boxes1, boxes2).forward()
