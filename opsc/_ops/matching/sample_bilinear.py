"""Bilinear sampling of an image at any coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Shape, check_shape, choice
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator
from opsc._core.registry import described_by
from opsc._core.tangents import Point


def _as_grid(array: Array) -> Array:
    """(N, C, ...) with exactly two axes of points, as the kernel takes it."""
    if array.ndim == 4 and array.shape[3] >= 32:  # any strides do, if the rows are worth a run
        return array
    return array.reshape(*array.shape[:2], 1, math.prod(array.shape[2:]))


@dataclass(eq=False, repr=False)
class SampleBilinear(Operator):
    border: bool

    name = "sample_bilinear"
    inputs = {"input": Float(grad=True), "coords": Float(grad=True)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input",)
    runs_on_gpu = True

    @classmethod
    def parse(cls, padding: str) -> SampleBilinear:
        return cls(choice("padding", padding, {"zeros": False, "border": True}))

    def shapes(self, input: Shape, coords: Shape) -> list[Shape]:
        check_shape("input", input, "N", "C", "H", "W")
        if len(coords) < 2 or coords[0] != input[0] or coords[1] != 2:
            raise ValueError(f"coords must have shape ({input[0]}, 2, ...), got {tuple(coords)}")
        return [(*input[:2], *coords[2:])]

    def forward(self, call: Call, input: Array, coords: Array) -> Array:
        output = call.empty()
        _opsc.sample_bilinear_forward(input, _as_grid(coords), False, self.border, _as_grid(output))
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        input, coords = inputs[0], _as_grid(inputs[1])
        grad_input, grad_coords = empty_gradients([input, coords], needed)
        _opsc.sample_bilinear_backward(
            input, coords, False, self.border, _as_grid(grads[0]), grad_input, grad_coords
        )
        return [grad_input, grad_coords]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        if name == "coords":
            return at.sampled_tangent(name, change)
        return at.linear_tangent(name, change)


@described_by(SampleBilinear)
def sample_bilinear(
    input: ArrayLike, coords: ArrayLike, padding: Literal["zeros", "border"] = "zeros"
) -> Array:
    """Sample an image at any coordinates, by bilinear interpolation.

    A NaN coordinate gives NaN at its point, and adds nothing to the input's gradient. An infinite
    or huge one is simply outside the image.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    coords : array_like, shape (N, 2, ...)
        ``x``, then ``y``, in pixels, with 0 at the first pixel's centre. At a whole pixel, their
        gradient is the slope to the next.
    padding : {"zeros", "border"}
        Pixels outside the image count as 0, or a point outside moves to the nearest edge.

    Returns
    -------
    ndarray, shape (N, C, ...)

    Examples
    --------
    >>> image, coords = [[[[2, 4, 8]]]], [[[0.5, 2.5], [0, 0]]]
    >>> opsc.sample_bilinear(image, coords), opsc.sample_bilinear(image, coords, "border")
    (array([[[3., 4.]]]), array([[[3., 8.]]]))
    >>> grad_input, grad_coords = opsc.sample_bilinear_backward(1.0, image, coords)
    >>> grad_input.ravel(), grad_coords[0, 0]
    (array([0.5, 0.5, 0.5]), array([ 2., -8.]))
    """
    return Call(SampleBilinear.parse(padding), input, coords).forward()
