"""Bilinear warping by an optical flow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._checks import Array, Shape, check_shape
from opsc._operator import Call, Operator, Role, described_by


@dataclass(frozen=True)
class FlowWarp(Operator):
    inputs = {"input": Role.DIFFERENTIABLE, "flow": Role.DIFFERENTIABLE}

    def shapes(self, input: Shape, flow: Shape) -> list[Shape]:
        check_shape("input", input, "N", "C", "H", "W")
        check_shape("flow", flow, input[0], 2, *input[2:])
        return [input]

    def forward(self, call: Call, input: Array, flow: Array) -> Array:
        output = call.empty()
        _opsc.flow_warp_forward(input, flow, output)
        return output

    def backward(self, call: Call, grad: Array, input: Array, flow: Array) -> list[Array]:
        grad_input, grad_flow = np.empty(input.shape, grad.dtype), np.empty(flow.shape, grad.dtype)
        _opsc.flow_warp_backward(input, flow, grad, grad_input, grad_flow)
        return [grad_input, grad_flow]


@described_by(FlowWarp)
def flow_warp(input: ArrayLike, flow: ArrayLike) -> Array:
    """Sample an image at each pixel's position plus its flow.

    ``output[n, c, y, x]`` is the bilinear value of ``input[n, c]`` at ``(y + dy, x + dx)``.
    Pixels outside the image count as 0. A NaN flow gives NaN at its pixel.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    flow : array_like, shape (N, 2, H, W)
        ``dx``, then ``dy``, in pixels.

    Returns
    -------
    ndarray, shape (N, C, H, W)

    Examples
    --------
    >>> flow = np.zeros((1, 2, 1, 3))
    >>> flow[:, 0] = 0.5
    >>> opsc.flow_warp([[[[2, 4, 8]]]], flow).ravel()
    array([3., 6., 4.])
    """
    return Call(FlowWarp(), input, flow).forward()


def flow_warp_backward(
    grad_output: ArrayLike, input: ArrayLike, flow: ArrayLike
) -> tuple[Array, Array]:
    """Return the gradients of `flow_warp`'s input and flow.

    At a whole-pixel flow, the flow's gradient is the slope towards the next pixel.

    Parameters
    ----------
    grad_output, input : array_like, shape (N, C, H, W)
    flow : array_like, shape (N, 2, H, W)

    Returns
    -------
    grad_input, grad_flow : ndarray

    Examples
    --------
    >>> image, flow = [[[[2, 4, 8]]]], np.zeros((1, 2, 1, 3))
    >>> opsc.flow_warp_backward(np.ones((1, 1, 1, 3)), image, flow)[1][0, 0]
    array([[ 2.,  4., -8.]])
    """
    return Call(FlowWarp(), input, flow).backward(grad_output)
