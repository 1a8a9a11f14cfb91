"""Deformable convolution, plain and modulated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged, summed
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Int, Ints, Shape, check_shape, integer, integers
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator
from opsc._core.registry import described_by
from opsc._core.tangents import Point


@dataclass(eq=False, repr=False)
class Convolution(Operator):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    deform_groups: int

    @classmethod
    def parse(
        cls, stride: Ints, padding: Ints, dilation: Ints, groups: Int, deform_groups: Int = 1
    ) -> Convolution:
        return cls(
            integers("stride", stride, 2, 1),
            integers("padding", padding, 2, 0),
            integers("dilation", dilation, 2, 1),
            integer("groups", groups, 1),
            integer("deform_groups", deform_groups, 1),
        )

    def output_shape(self, input: Shape, weight: Shape, bias: Shape | None = None) -> Shape:
        check_shape("input", input, "N", "C", "H", "W")
        check_shape("weight", weight, "O", "C / groups", "kh", "kw")
        if input[1] % self.groups or weight[0] % self.groups:
            raise ValueError(f"groups must divide {input[1]} input and {weight[0]} output channels")
        if input[1] % self.deform_groups:
            raise ValueError(f"deform_groups must divide the {input[1]} input channels")
        check_shape("weight", weight, "O", input[1] // self.groups, "kh", "kw")
        if bias is not None:
            check_shape("bias", bias, weight[0])
        sizes = [
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in zip(
                input[2:], weight[2:], self.stride, self.padding, self.dilation
            )
        ]
        if any(size < 1 for size in (*sizes, *weight[2:])):
            raise ValueError(
                f"weight's kernel must have taps and fit the padded input, got {tuple(weight[2:])} "
                f"on {tuple(input[2:])}"
            )
        return input[0], weight[0], *sizes

    def pixels_read(self, kernel: Shape, positions: Iterable[Array]) -> list[Array]:
        """The rows and the columns that each tap reads at these rows and columns of the output."""
        taps = np.indices(kernel).reshape(2, -1)
        axes = zip(taps, positions, self.stride, self.padding, self.dilation)
        return [
            np.add.outer(tap * dilation, position * stride - padding)
            for tap, position, stride, padding, dilation in axes
        ]

    def arguments(self, arrays: Sequence[Any], output: Array, *rest: Array | None) -> list[Any]:
        """For both kernels. `arrays` are the input, offset, mask and weight."""
        input, offset, mask, weight = arrays
        axes = zip(weight.shape[2:], self.stride, self.padding, self.dilation)
        options = [*[value for axis in axes for value in axis], self.groups, self.deform_groups]
        flat = [merged(array, 2) for array in (offset, mask, weight)]
        return [input, *flat, *options, merged(output, 2), *rest]


class ModulatedDeformConv2d(Convolution):
    name = "modulated_deform_conv2d"
    inputs = {
        "input": Float(grad=True),
        "offset": Float(grad=True),
        "mask": Float(grad=True, optional=True),
        "weight": Float(grad=True),
        "bias": Float(grad=True, optional=True),
    }
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input", "mask", "weight", "bias")
    runs_on_gpu = stores_halves = True

    def as_modulated(self, inputs: Any) -> list[Any]:
        """These inputs, or their flags, in this class's order."""
        named = dict(zip(self.inputs, inputs))
        return [named.get(name) for name in ModulatedDeformConv2d.inputs]

    def shapes(self, *shapes: Shape | None) -> list[Shape]:
        input, offset, mask, weight, bias = self.as_modulated(shapes)
        output = self.output_shape(input, weight, bias)
        points = self.deform_groups * weight[2] * weight[3]
        check_shape("offset", offset, input[0], 2 * points, *output[2:])
        if mask is not None:
            check_shape("mask", mask, input[0], points, *output[2:])
        return [output]

    def forward(self, call: Call, *inputs: Array | None) -> Array:
        *arrays, bias = self.as_modulated(inputs)
        output = call.empty()
        _opsc.deform_conv_forward(*self.arguments(arrays, output, bias, None))
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        *arrays, _ = self.as_modulated(inputs)
        *wanted, for_bias = self.as_modulated(needed)
        results, upstream = empty_gradients(arrays, wanted), merged(grads[0], 2)
        flat = [merged(result, 2) for result in results[1:]]
        _opsc.deform_conv_backward(*self.arguments(arrays, upstream, results[0], *flat))
        # NumPy's order of sums follows the layout.
        results.append(summed(upstream, (0, 2)) if for_bias else None)
        named = dict(zip(ModulatedDeformConv2d.inputs, results))
        return [named[name] for name in self.inputs]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        if name != "offset":
            return at.biased_tangent(name, change)
        offset, total = at[name], 0
        # A tap at exactly -1 has no gradient.
        is_at_edge = offset == at.constant(-1 - self._tap_places(at["weight"].shape, offset.shape))
        moves = at.numpy.where(is_at_edge, 0, change)
        modulated = ModulatedDeformConv2d(*vars(self).values())
        axes = np.arange(offset.shape[1])[:, None, None] % 2
        for axis, (_, *ends) in enumerate(at.cell_ends(offset, axes)):
            mask = moves[:, axis::2] * (1 if at["mask"] is None else at["mask"])
            lower, upper = (at.outputs(modulated, offset=e, mask=mask, bias=None)[0] for e in ends)
            total = total + (upper - lower)
        return total

    def _tap_places(self, weight: Shape, offset: Shape) -> Array:
        """The row or column that each offset of an image starts from."""
        places = self.pixels_read(weight[2:], np.indices(offset[2:]))
        return np.tile(np.stack(places, 1), (self.deform_groups, 1, 1, 1)).reshape(offset[1:])


class DeformConv2d(ModulatedDeformConv2d):
    name = "deform_conv2d"
    inputs = {"input": Float(grad=True), "offset": Float(grad=True), "weight": Float(grad=True)}


@described_by(DeformConv2d)
def deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
    deform_groups: Int = 1,
) -> Array:
    """Convolve an image, with each tap at each position moved by its own offset.

    Taps are sampled bilinearly, and pixels outside count as 0. At zero offset this is an ordinary
    convolution. A NaN offset gives NaN at its position; an infinite one is simply outside.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    offset : array_like, shape (N, deform_groups * kh * kw * 2, Ho, Wo)
        In pixels. The channels go by deformable group, by tap along the rows, and then ``y, x``.
    weight : array_like, shape (O, C / groups, kh, kw)
    stride, padding, dilation : int or (int, int)
        ``Ho = (H + 2 * padding - dilation * (kh - 1) - 1) // stride + 1``, and alike for ``Wo``.
    groups : int
    deform_groups : int

    Returns
    -------
    ndarray, shape (N, O, Ho, Wo)

    Examples
    --------
    >>> image, weight, offset = [[[[2, 4, 8]]]], [[[[10]]]], [[[[0, 0, 0]], [[0.5, 0.5, -1.5]]]]
    >>> opsc.deform_conv2d(image, offset, weight)
    array([[[[30., 60., 30.]]]])
    >>> opsc.deform_conv2d_backward(1.0, image, offset, weight)[1][0, 1]
    array([[20., 40., 20.]])
    """
    op = DeformConv2d.parse(stride, padding, dilation, groups, deform_groups)
    return Call(op, input, offset, weight).forward()


@described_by(ModulatedDeformConv2d)
def modulated_deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    mask: ArrayLike | None,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: Int = 1,
    deform_groups: Int = 1,
) -> Array:
    """Run `deform_conv2d` with each sample scaled by a mask, and add a bias. This is DCNv2.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    offset : array_like, shape (N, deform_groups * kh * kw * 2, Ho, Wo)
        In pixels. The channels go by deformable group, by tap along the rows, and then ``y, x``.
    mask : array_like of shape (N, deform_groups * kh * kw, Ho, Wo), or None
        Used as it is: apply any sigmoid first.
    weight : array_like, shape (O, C / groups, kh, kw)
    bias : array_like, shape (O,), optional
    stride, padding, dilation : int or (int, int)
    groups, deform_groups : int

    Returns
    -------
    ndarray, shape (N, O, Ho, Wo)

    Examples
    --------
    >>> arrays = [[[[2, 4]]]], [[[[0, 0]], [[0.5, 0]]]], [[[[1, 0.5]]]], [[[[10]]]], [1]
    >>> opsc.modulated_deform_conv2d(*arrays)
    array([[[[31., 21.]]]])
    >>> opsc.modulated_deform_conv2d_backward(1.0, *arrays)[2:]
    (array([[[[30., 40.]]]]), array([[[[5.]]]]), array([2.]))
    """
    op = ModulatedDeformConv2d.parse(stride, padding, dilation, groups, deform_groups)
    return Call(op, input, offset, mask, weight, bias).forward()
