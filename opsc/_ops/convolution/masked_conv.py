"""Convolution at chosen positions. Its gradients are those of a sparse one over the pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged, summed
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import COUNT_LIMIT, Array, Int, Ints, Shape, check_shape
from opsc._core.description import Arrays, Float, Gradients, Needed, Verbatim
from opsc._core.registry import described_by
from opsc._core.tangents import Point
from opsc._ops.convolution.deform_conv import Convolution
from opsc._ops.sparse.layers import SparseConv


class MaskedConv2d(Convolution):
    name = "masked_conv2d"
    inputs = {
        "input": Float(grad=True),
        "mask": Verbatim(),
        "weight": Float(grad=True),
        "bias": Float(grad=True, optional=True),
    }
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input", "weight", "bias")

    def shapes(self, input: Shape, mask: Shape, weight: Shape, bias: Shape | None) -> list[Shape]:
        output = self.output_shape(input, weight, bias)
        check_shape("mask", mask, input[0], *output[2:])
        return [output]

    def forward(
        self, call: Call, input: Array, mask: Array, weight: Array, bias: Array | None
    ) -> Array:
        output, arrays = call.empty(), [input, None, None, weight]
        _opsc.deform_conv_forward(*self.arguments(arrays, output, bias, merged(mask > 0, 1)))
        return output

    def _neighbours(self, input: Shape, kernel: Shape, chosen: Arrays) -> Array:
        """For each tap and chosen position, which of all the images' pixels it reads, or -1."""
        (count, _, height, width), (images, *places) = input, chosen
        if count * height * width > COUNT_LIMIT:
            raise ValueError(f"input must have fewer than 2**31 pixels, got {input}")
        y, x = self.pixels_read(kernel, places)
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return np.where(is_inside, (images * height + y) * width + x, -1).astype(np.int32)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        input, mask, weight, _ = inputs
        images, rows, columns = chosen = np.nonzero(mask > 0)
        upstream = np.ascontiguousarray(grads[0][images, :, rows, columns])
        table = self._neighbours(input.shape, weight.shape[2:], chosen)
        by_input, by_weight = empty_gradients([input, weight], needed[::2])
        count, _, height, width = input.shape
        outputs, channels = len(weight) // self.groups, weight.shape[1]
        for group in range(self.groups):
            reads = slice(group * channels, (group + 1) * channels)
            writes = slice(group * outputs, (group + 1) * outputs)
            pixels = input[:, reads].transpose(0, 2, 3, 1).reshape(count * height * width, channels)
            arrays: Any = pixels, table, weight[writes].transpose(2, 3, 1, 0), None
            found: Any = SparseConv().backward(
                [upstream[:, writes]], arrays, (), [*needed[:3], False]
            )
            if by_input is not None:
                by_pixel = found[0].reshape(count, height, width, channels)
                by_input[:, reads] = by_pixel.transpose(0, 3, 1, 2)
            if by_weight is not None:
                by_weight[writes] = found[2].reshape(arrays[2].shape).transpose(3, 2, 0, 1)
        return [by_input, None, by_weight, summed(upstream, 0) if needed[3] else None]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        return at.numpy.where(at["mask"][:, None] > 0, at.biased_tangent(name, change), 0)


@described_by(MaskedConv2d)
def masked_conv2d(
    input: ArrayLike,
    mask: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
) -> Array:
    """Convolve an image at chosen positions only.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    mask : array_like, shape (N, Ho, Wo)
        Where it is not above 0, the output is 0, without the bias.
    weight : array_like, shape (O, C / groups, kh, kw)
    bias : array_like, shape (O,), optional
    stride, padding, dilation : int or (int, int)
    groups : int

    Returns
    -------
    ndarray, shape (N, O, Ho, Wo)

    Examples
    --------
    >>> arrays = [[[[1, 2, 3, 4]]]], [[[True, False, True]]], [[[[1, 10]]]]
    >>> opsc.masked_conv2d(*arrays)
    array([[[[21.,  0., 43.]]]])
    >>> opsc.masked_conv2d_backward(1.0, *arrays)[1]
    array([[[[4., 6.]]]])
    """
    op = MaskedConv2d.parse(stride, padding, dilation, groups)
    return Call(op, input, mask, weight, bias).forward()
