"""From active sites to a dense array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import blank, empty, merged
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Int, Ints, Shape, check_shape, integer
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator
from opsc._core.registry import described_by
from opsc._ops.sparse.sites import by_axis, check_sites_shape, checked_sites, parse_grid


@dataclass(eq=False, repr=False)
class SparseToDense(Operator):
    spatial_shape: tuple[int, ...]
    batch_size: int

    name = "sparse_to_dense"
    inputs = {"features": Float(grad=True), "coords": Index(dtype=np.int32)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("features",)
    runs_on_gpu = checks_values = True

    @classmethod
    def parse(cls, spatial_shape: Ints, batch_size: Int) -> SparseToDense:
        return cls(parse_grid(spatial_shape), integer("batch_size", batch_size, 0, COUNT_LIMIT))

    def shapes(self, features: Shape, coords: Shape) -> list[Shape]:
        check_sites_shape(coords, self.spatial_shape)
        check_shape("features", features, coords[0], "C")
        return [(self.batch_size, features[1], *self.spatial_shape)]

    def _move(self, coords: Array, is_backward: bool, rows: Array, dense: Array) -> None:
        grid, ones = self.spatial_shape, (1,) * len(self.spatial_shape)
        axes = by_axis(grid, grid, ones, ones, (0,) * len(grid), ones)
        with checked_sites(coords, (self.batch_size, *grid)) as sites:
            _opsc.move_sites(sites, *axes, is_backward, rows, merged(dense, 2))

    def forward(self, call: Call, features: Array, coords: Array) -> Array:
        shape: Any = call.plan.shapes[0]
        # NumPy's zeros take no memory until they are touched.
        output = blank(features, shape)
        self._move(coords, False, features, output)
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        gradient = empty(inputs[0], inputs[0].shape)
        self._move(inputs[1], True, gradient, grads[0])
        return [gradient, None]


@described_by(SparseToDense)
def sparse_to_dense(
    features: ArrayLike, coords: ArrayLike, spatial_shape: Ints, batch_size: Int = 1
) -> Array:
    """Put the features of active sites on their grid, with zeros elsewhere.

    Parameters
    ----------
    features : array_like, shape (N, C)
        A row for each active site.
    coords : array_like of int, shape (N, 1 + D)
        A batch index, and then a position. A site off the grid or repeated is a ValueError.
    spatial_shape : sequence of D ints
    batch_size : int
        How many grids there are.

    Returns
    -------
    ndarray, shape ``(batch_size, C, *spatial_shape)``

    Examples
    --------
    >>> opsc.sparse_to_dense([[5], [7]], [[0, 2], [0, 0]], [4])
    array([[[7., 0., 5., 0.]]])
    >>> opsc.sparse_to_dense_backward([[[1, 2, 3, 4]]], [[5], [7]], [[0, 2], [0, 0]], [4]).ravel()
    array([3., 1.])
    """
    return Call(SparseToDense.parse(spatial_shape, batch_size), features, coords).forward()
