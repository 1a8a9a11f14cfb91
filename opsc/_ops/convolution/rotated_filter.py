"""The turned copies of a filter, for oriented response networks."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty, merged
from opsc._core.call import Call
from opsc._core.checks import Array, Shape, check_indices, check_shape
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator
from opsc._core.registry import described_by


def _sources(indices: Array, filters: int) -> Array:
    """For the grouping kernel: the element that each place of each copy takes, or -1."""
    places, turns = int(np.prod(indices.shape[:3])), indices.shape[3]
    check_indices("indices", indices, 1, places)
    sources = np.full((turns, places), -1, np.int64)
    destinations = indices.reshape(places, turns) - 1
    np.maximum.at(sources, (np.arange(turns), destinations), np.arange(places)[:, None])
    return np.broadcast_to(sources[..., None], (filters, turns, places, 1))


class ActiveRotatedFilter(Operator):
    name = "active_rotated_filter"
    inputs = {"input": Float(grad=True), "indices": Index(lowest=1)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input",)

    def shapes(self, input: Shape, indices: Shape) -> list[Shape]:
        check_shape("input", input, "filters", "C", "O", "kh", "kw")
        check_shape("indices", indices, *input[2:], "R")
        return [(input[0] * indices[3], input[1] * input[2], *input[3:])]

    def forward(self, call: Call, input: Array, indices: Array) -> Array:
        output, flat, sources = call.empty(), merged(input, 2), _sources(indices, len(input))
        grouped = output.reshape(*sources.shape[:2], *flat.shape[1:])
        _opsc.grouping_forward(True, sources, None, flat.swapaxes(1, 2), grouped)
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        (filters, channels, places), sources = (
            merged(inputs[0], 2).shape,
            _sources(inputs[1], len(inputs[0])),
        )
        result = empty(inputs[0], (filters, places, channels))
        grouped = grads[0].reshape(*sources.shape[:2], channels, places)
        _opsc.grouping_backward(True, sources, None, result, grouped)
        return [result.swapaxes(1, 2), None]


@described_by(ActiveRotatedFilter)
def active_rotated_filter(input: ArrayLike, indices: ArrayLike) -> Array:
    """Make R turned copies of each filter, by moving its elements.

    Parameters
    ----------
    input : array_like, shape (F, C, O, kh, kw)
        Filters with O orientations.
    indices : array_like of int, shape (O, kh, kw, R)
        Where each element goes in each copy, counted from 1. Of several the last stays, and a place
        that gets none is 0.

    Returns
    -------
    ndarray, shape (F * R, C * O, kh, kw)

    Examples
    --------
    >>> arrays = [[[[[5, 7]]]]], [[[[1, 2], [2, 1]]]]
    >>> opsc.active_rotated_filter(*arrays).tolist()
    [[[[5.0, 7.0]]], [[[7.0, 5.0]]]]
    >>> opsc.active_rotated_filter_backward(1.0, *arrays).ravel()
    array([2., 2.])
    """
    return Call(ActiveRotatedFilter(), input, indices).forward()
