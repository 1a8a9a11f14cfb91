"""Voxel R-CNN's ball query, which looks only in the cells around each centre."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import (
    COUNT_LIMIT,
    Array,
    Int,
    Ints,
    Real,
    Shape,
    check_indices,
    check_shape,
    checked_by_kernel,
    integer,
    integers,
    number,
)
from opsc._core.description import Float, Index, Operator, Typed, Verbatim
from opsc._core.registry import described_by

_LOWEST = -COUNT_LIMIT - 1


@dataclass(eq=False, repr=False)
class VoxelQuery(Operator):
    radius: float
    sample_num: int
    max_range: tuple[int, ...]

    name = "voxel_query"
    inputs = {
        "points": Float(row=(3,)),
        "centers": Float(),
        "center_coords": Index(lowest=_LOWEST, dtype=np.int32),
        "point_indices": Verbatim(),  # too large to copy and check whole
    }
    outputs = {"indices": Typed(), "counts": Typed()}
    runs_on_gpu = checks_values = True

    @classmethod
    def parse(cls, radius: Real, sample_num: Int, max_range: Ints) -> VoxelQuery:
        return cls(
            number("radius", radius, 0, finite=False),
            integer("sample_num", sample_num, 1, COUNT_LIMIT),
            integers("max_range", max_range, 3, 0),
        )

    def shapes(self, points: Shape, centers: Shape, coords: Shape, table: Shape) -> list[Shape]:
        check_shape("points", points, "N", 3)
        check_shape("centers", centers, "M", 3)
        check_shape("center_coords", coords, centers[0], 4)
        check_shape("point_indices", table, "B", "Z", "Y", "X")
        return [(centers[0], self.sample_num), centers[:1]]

    def forward(
        self, call: Call, points: Array, centers: Array, coords: Array, table: Array
    ) -> tuple[Array, Array]:
        if isinstance(coords, np.ndarray):  # a GPU's kernel checks them
            check_indices("center_coords", coords[:, 0], 0, len(table) - 1, "batch indices")
        indices, counts, (z, y, x) = call.empty(), call.empty(1), self.max_range
        with checked_by_kernel("point_indices", table, _LOWEST, len(points) - 1) as cells:
            _opsc.voxel_query(points, centers, coords, cells, z, y, x, self.radius, indices, counts)
        return indices, counts


@described_by(VoxelQuery)
def voxel_query(
    points: ArrayLike,
    centers: ArrayLike,
    center_coords: ArrayLike,
    point_indices: ArrayLike,
    radius: Real,
    sample_num: Int,
    max_range: Ints,
) -> tuple[Array, Array]:
    """Find the first points within `radius` of each centre, in the cells around its own.

    Cells are visited with z slowest and x fastest. Unlike in `ball_query`, a point at exactly
    `radius` counts. A NaN distance does not.

    Parameters
    ----------
    points, centers : array_like, shapes (N, 3) and (M, 3)
        Each voxel's point, and the places to search around.
    center_coords : array_like of int, shape (M, 4)
        Each centre's ``(batch, z, y, x)``. The cell may be off the grid.
    point_indices : array_like of int, shape (B, Z, Y, X)
        Each cell's row of `points`, or a negative number. int32 is read in place.
    radius : float
    sample_num : int
    max_range : int or (int, int, int)
        How many cells to look to each side, along z, y and x.

    Returns
    -------
    indices : ndarray of int32, shape (M, sample_num)
        A short row is padded with its first index. An empty one is all 0.
    counts : ndarray of int32, shape (M,)

    Examples
    --------
    >>> points, cells = [[0, 0, 0], [2, 0, 0], [3, 0, 0]], [[[[0, -1, 1, 2]]]]
    >>> opsc.voxel_query(points, [[2.2, 0, 0]], [[0, 0, 0, 2]], cells, 1.0, 3, 2)
    (array([[1, 2, 1]], dtype=int32), array([2], dtype=int32))
    """
    op = VoxelQuery.parse(radius, sample_num, max_range)
    return Call(op, points, centers, center_coords, point_indices).forward()
