"""Bilinear warping by an optical flow."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import (
    Array,
    Shape,
    check_shape,
)
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Needed,
    Operator,
)
from opsc._core.registry import described_by
from opsc._core.tangents import Point


class FlowWarp(Operator):
    name = "flow_warp"
    inputs = {"input": Float(grad=True), "flow": Float(grad=True)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input",)
    runs_on_gpu = True

    def shapes(self, input: Shape, flow: Shape) -> list[Shape]:
        check_shape("input", input, "N", "C", "H", "W")
        check_shape("flow", flow, input[0], 2, *input[2:])
        return [input]

    def forward(self, call: Call, input: Array, flow: Array) -> Array:
        output = call.empty()
        _opsc.sample_bilinear_forward(input, flow, True, False, output)
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        (input, flow), (grad_input, grad_flow) = inputs, empty_gradients(inputs, needed)
        _opsc.sample_bilinear_backward(input, flow, True, False, grads[0], grad_input, grad_flow)
        return [grad_input, grad_flow]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        if name == "flow":
            return at.sampled_tangent(name, change)
        return at.linear_tangent(name, change)


@described_by(FlowWarp)
def flow_warp(input: ArrayLike, flow: ArrayLike) -> Array:
    """Sample an image at each pixel's position plus its flow.

    ``output[n, c, y, x]`` is the bilinear value of ``input[n, c]`` at ``(y + dy, x + dx)``.
    Pixels outside the image count as 0. A NaN flow gives NaN at its pixel.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    flow : array_like, shape (N, 2, H, W)
        ``dx``, then ``dy``, in pixels. At a whole pixel, its gradient is the slope to the next.

    Returns
    -------
    ndarray, shape (N, C, H, W)

    Examples
    --------
    >>> flow = np.zeros((1, 2, 1, 3))
    >>> flow[:, 0] = 0.5
    >>> opsc.flow_warp([[[[2, 4, 8]]]], flow).ravel()
    array([3., 6., 4.])
    >>> grad_input, grad_flow = opsc.flow_warp_backward(1.0, [[[[2, 4, 8]]]], flow)
    >>> grad_flow[0, 0]
    array([[ 2.,  4., -8.]])
    """
    return Call(FlowWarp(), input, flow).forward()
