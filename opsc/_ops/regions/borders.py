"""The largest feature along each side of a box.

To the pooling kernel, each side's block of channels is an image with one RoI, whose bins are that
side of every box.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import OPTION_LIMIT, Array, Int, Shape, check_shape, integer
from opsc._core.description import Arrays, Float, Geometry, Gradients, Needed, Operator, Typed
from opsc._core.registry import described_by
from opsc._ops.regions.pooling import Bins


def _sides(boxes: Array) -> Array:
    """(4 N, 4, K): where the top, left, bottom and right start, and where they end."""
    x1, y1, x2, y2 = np.moveaxis(boxes, 2, 0).astype(np.float64)
    sides = [[x1, y1, x2, y1], [x1, y1, x1, y2], [x2, y2, x1, y2], [x2, y2, x2, y1]]
    return np.moveaxis(np.array(sides), 2, 0).reshape(4 * len(boxes), 4, boxes.shape[1])


@dataclass(eq=False, repr=False)
class BorderAlign(Operator):
    pool_size: int

    name = "border_align"
    inputs = {"input": Float(grad=True), "boxes": Geometry()}
    outputs = {"output": Float(grad=True)}
    saved = {"argmax": Typed()}

    @classmethod
    def parse(cls, pool_size: Int) -> BorderAlign:
        return cls(integer("pool_size", pool_size, 1, _opsc.MOST_SAMPLING_RATIO))

    def shapes(self, input: Shape, boxes: Shape) -> list[Shape]:
        check_shape("input", input, "N", "4 * C", "H", "W")
        check_shape("boxes", boxes, input[0], "K", 4)
        if input[1] % 4:
            raise ValueError(f"input must have a multiple of 4 channels, got {input[1]}")
        if boxes[1] > OPTION_LIMIT:
            raise ValueError(f"boxes must have at most 2**20 for each image, got {boxes[1]}")
        return [(input[0], input[1] // 4, boxes[1], 4), (4 * input[0], input[1] // 4, boxes[1])]

    def _bins(self, input: Array, boxes: Array) -> Bins:
        images = input.reshape(4 * len(input), input.shape[1] // 4, *input.shape[2:])
        rois = np.broadcast_to(np.arange(float(len(images)))[:, None], (len(images), 5))
        return Bins(
            input=images,
            counts_in_float32=False,
            rois=rois,
            offset=None,
            places=_sides(boxes),
            kind=_opsc.POOL_LINE_MAX,
            rows=1,
            columns=boxes.shape[1],
            sampling_ratio=self.pool_size,
        )

    def forward(self, call: Call, input: Array, boxes: Array) -> tuple[Array, Array]:
        output, argmax = call.empty(), call.empty(1)
        if output.size:
            by_side = empty(input, argmax.shape)
            _opsc.roi_pool_forward(*self._bins(input, boxes), by_side, argmax)
            for side in range(4):
                output[..., side] = by_side[side::4]
        return output, argmax

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        if not grads[0].size:
            return [np.zeros_like(inputs[0]), None]
        bins = self._bins(*inputs)
        by_side = np.moveaxis(grads[0], 3, 1).reshape(saved[0].shape)
        result = empty(by_side, bins.input.shape)
        _opsc.roi_pool_backward(*bins, by_side, saved[0], result, None)
        return [result, None]


@described_by(BorderAlign)
def border_align(input: ArrayLike, boxes: ArrayLike, pool_size: Int) -> Array:
    """Take the largest of evenly spaced samples along each side of each box.

    They are sampled as in `roi_align`, with the first pixel's centre at 0. The top and the left
    start from ``(x1, y1)``, and the others from ``(x2, y2)``. The first maximum takes the gradient.

    Parameters
    ----------
    input : array_like, shape (N, 4 * C, H, W)
        C channels each for the top, the left, the bottom and the right.
    boxes : array_like, shape (N, K, 4)
        ``(x1, y1, x2, y2)``. A side that is not finite gives NaN, and no gradient.
    pool_size : int
        The steps along a side. It has one more sample than that.

    Returns
    -------
    ndarray, shape (N, C, K, 4)

    Examples
    --------
    >>> image, boxes = np.tile([[1, 2], [4, 3]], (1, 4, 1, 1)), [[[0, 0, 1, 1]]]
    >>> opsc.border_align(image, boxes, 2)
    array([[[[2., 4., 4., 3.]]]])
    >>> opsc.border_align_backward(1.0, image, boxes, 2)[0, 0].tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    return Call(BorderAlign.parse(pool_size), input, boxes).forward()
