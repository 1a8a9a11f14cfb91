"""From active sites to a dense array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc._core.arrays import merged
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Int, Ints, Shape, check_shape, integer
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator
from opsc._core.registry import described_by
from opsc._ops.sparse.sites import check_sites_shape, parse_grid, refuse_off_grid, refuse_repeats


@dataclass(eq=False, repr=False)
class SparseToDense(Operator):
    spatial_shape: tuple[int, ...]
    batch_size: int

    name = "sparse_to_dense"
    inputs = {"features": Float(grad=True), "coords": Index()}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("features",)

    @classmethod
    def parse(cls, spatial_shape: Ints, batch_size: Int) -> SparseToDense:
        return cls(parse_grid(spatial_shape), integer("batch_size", batch_size, 0, COUNT_LIMIT))

    def shapes(self, features: Shape, coords: Shape) -> list[Shape]:
        check_sites_shape(coords, self.spatial_shape)
        check_shape("features", features, coords[0], "C")
        return [(self.batch_size, features[1], *self.spatial_shape)]

    def _places(self, coords: Array, dense: Array) -> tuple[Any, ...]:
        """An index into (B, C, cells)."""
        refuse_off_grid(coords, (self.batch_size, *self.spatial_shape))
        cells = np.ravel_multi_index(tuple(coords.T[1:]), self.spatial_shape)
        if not np.diff(np.sort(coords[:, 0] * dense.shape[2] + cells)).all():
            refuse_repeats(coords)
        return coords[:, 0], slice(None), cells

    def forward(self, call: Call, features: Array, coords: Array) -> Array:
        output = np.zeros((self.batch_size, features.shape[1], *self.spatial_shape), features.dtype)
        flat = merged(output, 2)
        flat[self._places(coords, flat)] = features
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        flat = merged(grads[0], 2)
        return [flat[self._places(inputs[1], flat)], None]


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
