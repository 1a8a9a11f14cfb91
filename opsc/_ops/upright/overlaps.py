"""The overlaps of upright boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call, empty_gradients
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
    runs_on_gpu = True

    @classmethod
    def parse(cls, mode: str, aligned: bool, offset: Int) -> BboxOverlaps:
        over_first = choice("mode", mode, {"iou": False, "iof": True})
        return cls(over_first, flag("aligned", aligned), integer("offset", offset, 0, 1))

    def shapes(self, boxes1: Shape, boxes2: Shape) -> list[Shape]:
        check_shape("boxes1", boxes1, "M", 4)
        check_shape("boxes2", boxes2, boxes1[0] if self.aligned else "K", 4)
        return [boxes1[:1] if self.aligned else (boxes1[0], boxes2[0])]

    def _arguments(self, boxes1: Array, boxes2: Array, output: Array) -> list[object]:
        options = self.aligned, self.over_first, float(self.offset)
        return [boxes1, boxes2, *options, output[None] if self.aligned else output]

    def forward(self, call: Call, boxes1: Array, boxes2: Array) -> Array:
        output = call.empty()
        _opsc.bbox_overlaps_forward(*self._arguments(boxes1, boxes2, output))
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        results = empty_gradients(inputs, needed)
        _opsc.bbox_overlaps_backward(*self._arguments(inputs[0], inputs[1], grads[0]), *results)
        return results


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
