"""Vertex ordering, for code that builds the intersection polygon itself."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Shape,
    check_shape,
    for_kernel,
)
from opsc._core.description import (
    Float,
    Operator,
    Typed,
    Verbatim,
)
from opsc._core.registry import described_by


class SortVertices(Operator):
    name = "sort_vertices"
    inputs = {"vertices": Float(), "mask": Verbatim(), "num_valid": Verbatim()}
    outputs = {"order": Typed(dtype=np.int32)}
    runs_on_gpu = checks_values = True

    def shapes(self, vertices: Shape, mask: Shape, num_valid: Shape) -> list[Shape]:
        check_shape("vertices", vertices, "B", "N", 24, 2)
        check_shape("mask", mask, *vertices[:3])
        check_shape("num_valid", num_valid, *vertices[:2])
        return [(*vertices[:2], 9)]

    def forward(self, call: Call, vertices: Array, mask: Array, num_valid: Array) -> Array:
        valid, counts = mask.astype(bool, copy=False), for_kernel(num_valid, np.dtype(np.float64))
        output = call.empty()
        rows = vertices.reshape(-1, 24, 2), valid.reshape(-1, 24), counts.reshape(-1)
        try:
            _opsc.sort_vertices(*rows, output.reshape(-1, 9))
        except ValueError:
            raise ValueError("num_valid must count the true entries in each row of mask") from None
        return output


@described_by(SortVertices)
def sort_vertices(vertices: ArrayLike, mask: ArrayLike, num_valid: ArrayLike) -> Array:
    """Order the vertices of the intersection polygons of pairs of rectangles.

    A row lists the valid vertices counter-clockwise from the +x axis and repeats the first. It is
    padded with the first index from 8 up whose mask is false, or else with its first index. With
    fewer than 3 distinct vertices it is all padding. Equal vertices appear once, and vertices that
    are not finite not at all. Of more than 8, those that change the area least are dropped.

    Parameters
    ----------
    vertices : array_like, shape (B, N, 24, 2)
        8 corners, then 16 edge crossings, centred on the mean of the valid ones.
    mask : array_like of bool, shape (B, N, 24)
        Which vertices are valid.
    num_valid : array_like of int, shape (B, N)
        Must equal ``mask.sum(2)``.

    Returns
    -------
    ndarray of int32, shape (B, N, 9)

    Examples
    --------
    >>> vertices, mask = np.zeros((1, 1, 24, 2)), np.zeros((1, 1, 24), bool)
    >>> vertices[0, 0, :3], mask[0, 0, :3] = [(-1, -1), (2, 0), (-1, 1)], True
    >>> opsc.sort_vertices(vertices, mask, [[3]])
    array([[[1, 2, 0, 1, 8, 8, 8, 8, 8]]], dtype=int32)
    """
    return Call(SortVertices(), vertices, mask, num_valid).forward()
