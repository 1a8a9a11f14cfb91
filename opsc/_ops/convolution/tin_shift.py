"""Groups of channels moved along time, for temporal interlacing networks."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Shape, check_shape
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator
from opsc._core.registry import described_by


def _shifted(input: Array, shift: Array, backward: bool) -> Array:
    groups, output = shift.shape[1], empty(input, input.shape)
    shape = (*input.shape[:2], groups, input.shape[2] // groups, math.prod(input.shape[3:]))
    _opsc.tin_shift(input.reshape(shape), shift, backward, output.reshape(shape))
    return output


class TinShift(Operator):
    name = "tin_shift"
    inputs = {"input": Float(grad=True), "shift": Index(lowest=-COUNT_LIMIT, dtype=np.int32)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input",)

    def shapes(self, input: Shape, shift: Shape) -> list[Shape]:
        if len(input) < 3:
            raise ValueError(f"input must have shape (N, T, C, ...), got {tuple(input)}")
        check_shape("shift", shift, "N", "G")
        if shift[0] != input[0]:
            raise ValueError(f"shift has {shift[0]} rows for input's {input[0]} videos")
        if shift[1] == 0 or input[2] % shift[1]:
            raise ValueError(f"shift's {shift[1]} groups must divide input's {input[2]} channels")
        return [input]

    def forward(self, call: Call, input: Array, shift: Array) -> Array:
        return _shifted(input, shift, False)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        return [_shifted(grads[0], inputs[1], True), None]


@described_by(TinShift)
def tin_shift(input: ArrayLike, shift: ArrayLike) -> Array:
    """Move each group of channels along time by its own number of frames, and fill with zeros.

    Parameters
    ----------
    input : array_like, shape (N, T, C, ...)
        N clips of T frames.
    shift : array_like of int, shape (N, G)
        Frame ``t`` goes to ``t + shift``. A group is ``C / G`` consecutive channels.

    Returns
    -------
    ndarray, shaped as `input`

    Examples
    --------
    >>> video, shift = [[[1, 2], [3, 4]]], [[1, -1]]
    >>> opsc.tin_shift(video, shift).tolist()
    [[[0.0, 4.0], [1.0, 0.0]]]
    >>> opsc.tin_shift_backward(1.0, video, shift).tolist()
    [[[1.0, 0.0], [0.0, 1.0]]]
    """
    return Call(TinShift(), input, shift).forward()
