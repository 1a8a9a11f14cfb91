"""RAFT's window of matching costs around a current estimate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import OPTION_LIMIT, Array, Int, Shape, check_shape, integer
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator
from opsc._core.registry import described_by
from opsc._core.tangents import Point


@dataclass(eq=False, repr=False)
class CorrelationLookup(Operator):
    radius: int

    name = "correlation_lookup"
    inputs = {"input1": Float(grad=True), "input2": Float(grad=True), "coords": Float(grad=True)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input1", "input2")

    @classmethod
    def parse(cls, radius: Int) -> CorrelationLookup:
        return cls(integer("radius", radius, 0, OPTION_LIMIT // 2 - 1))

    def shapes(self, input1: Shape, input2: Shape, coords: Shape) -> list[Shape]:
        check_shape("input1", input1, "N", "C", "H", "W")
        check_shape("input2", input2, *input1[:2], "H2", "W2")
        check_shape("coords", coords, input1[0], 2, *input1[2:])
        return [(input1[0], 2 * self.radius + 1, 2 * self.radius + 1, *input1[2:])]

    def forward(self, call: Call, input1: Array, input2: Array, coords: Array) -> Array:
        output = call.empty()
        _opsc.correlation_lookup_forward(input1, input2, coords, output)
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        input1, input2, coords = inputs
        grad1, grad2, grad_coords = empty_gradients(inputs, needed)
        _opsc.correlation_lookup_backward(
            input1, input2, coords, grads[0], grad1, grad2, grad_coords
        )
        return [grad1, grad2, grad_coords]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        if name == "coords":
            return at.sampled_tangent(name, change, spread=2)
        return at.linear_tangent(name, change)


@described_by(CorrelationLookup)
def correlation_lookup(
    input1: ArrayLike, input2: ArrayLike, coords: ArrayLike, radius: Int
) -> Array:
    """Compare each position of one feature map with a window of another, at given coordinates.

    With ``r`` the radius, and 0 outside `input2`::

        at = coords[n, :, y, x] + (q - r, p - r)
        output[n, p, q, y, x] = sum(input1[n, c, y, x] * bilinear(input2[n, c], at))

    The sum is over channels, and nothing is divided by C. ``p`` moves along y and ``q`` along x:
    RAFT's window is the transpose. Memory follows the inputs and the output, never all pairs.

    Parameters
    ----------
    input1 : array_like, shape (N, C, H, W)
        The features of the positions that ask.
    input2 : array_like, shape (N, C, H2, W2)
        The features that are sampled.
    coords : array_like, shape (N, 2, H, W)
        ``x``, then ``y``, in `input2`'s pixels, as for `sample_bilinear`. A NaN gives a window of
        NaN, and adds nothing to either input's gradient.
    radius : int
        The window has ``2 * radius + 1`` cells along each axis.

    Returns
    -------
    ndarray, shape (N, 2 * radius + 1, 2 * radius + 1, H, W)

    Examples
    --------
    >>> first, second, coords = [[[[10]]]], [[[[2, 4, 8]]]], [[[[0.5]], [[0]]]]
    >>> opsc.correlation_lookup(first, second, coords, 1)[0, 1].ravel()
    array([10., 30., 60.])
    >>> opsc.correlation_lookup_backward(1.0, first, second, coords, 1)[1].ravel()
    array([10., 10.,  5.])
    """
    return Call(CorrelationLookup.parse(radius), input1, input2, coords).forward()
