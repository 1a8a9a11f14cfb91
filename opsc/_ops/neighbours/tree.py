"""A tree that is kept, for a cloud that is searched many times."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty, rounded
from opsc._core.checks import (
    COUNT_LIMIT,
    Array,
    Dtype,
    Int,
    Real,
    as_array,
    check_shape,
    for_kernel,
    integer,
    number,
)
from opsc._core.description import float_dtype
from opsc._ops.neighbours.clouds import check_cloud

_INT32 = np.dtype(np.int32)


class PointTree:
    """Index a cloud once, and search it many times, as ICP and tracking do.

    Results are those of `knn` and `ball_query`, to the bit. It runs on the CPU, any number of
    threads may search it at once, and it pickles.

    Parameters
    ----------
    points : array_like, shape (P, D)
        The cloud, a point in each row. The tree keeps a copy, as its read-only ``points``.

    See Also
    --------
    opsc.knn, opsc.ball_query

    Examples
    --------
    >>> tree = opsc.PointTree([[0, 0], [3, 4], [9, 9]])
    >>> print(*tree.knn([[0, 0]], 2))
    [[0. 5.]] [[0 1]]
    """

    def __init__(self, points: ArrayLike) -> None:
        given = as_array("points", points)
        check_shape("points", given.shape, "P", "D")
        check_cloud("points", given.shape)
        self._points = given.astype(float_dtype(given.dtype), order="C")
        self._points.flags.writeable = False
        self._trees: dict[Dtype, object] = {}
        self._prepared(self._points[:0])

    @property
    def points(self) -> Array:
        return self._points.view()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._points,)

    def __repr__(self) -> str:
        return f"<opsc.PointTree of {self._points.shape} {self._points.dtype} points>"

    def _prepared(self, queries: ArrayLike) -> tuple[object, Array, Dtype]:
        """The tree, the queries and the distances' dtype. Wider queries get a tree of their own."""
        given, dtype = as_array("queries", queries), self._points.dtype
        if given.shape[1:] != self._points.shape[1:]:
            given = given.reshape(0, self._points.shape[1]) if given.shape == (0,) else given
            check_shape("queries", given.shape, "M", self._points.shape[1])
        if given.dtype != dtype:
            dtype = np.promote_types(dtype, float_dtype(given.dtype))
        work = np.promote_types(dtype, np.float32)
        if work not in self._trees:
            self._trees[work] = _opsc.tree_plant(for_kernel(self._points, work))
        return self._trees[work], for_kernel(given, work), dtype

    def knn(self, queries: ArrayLike, k: Int) -> tuple[Array, Array]:
        """Find the `k` nearest points of each query.

        Parameters
        ----------
        queries : array_like, shape (M, D)
            The places to search around.
        k : int
            How many to find. Too few are padded with index 0 at an infinite distance.

        Returns
        -------
        distances : ndarray, shape (M, k)
            Euclidean, and rising. Ties go to the lower index.
        indices : ndarray of int32, shape (M, k)

        Examples
        --------
        >>> print(*opsc.PointTree([[0.0], [2.0], [7.0]]).knn([[6.0]], 2))
        [[1. 4.]] [[2 1]]
        """
        count = integer("k", k, 1, COUNT_LIMIT)
        tree, rows, dtype = self._prepared(queries)
        shape = len(rows), count
        distances, indices = empty(rows, shape), empty(rows, shape, _INT32)
        _opsc.tree_nearest(tree, rows, distances, indices)
        return rounded(distances, dtype), indices

    def within(self, queries: ArrayLike, radius: Real) -> tuple[Array, Array]:
        """Find all the points within a radius of each query, as compressed sparse rows.

        Parameters
        ----------
        queries : array_like, shape (M, D)
            The places to search around.
        radius : float
            A point counts if its distance is below this, or is 0.

        Returns
        -------
        starts : ndarray of int64, shape (M + 1,)
            Query ``m`` has ``indices[starts[m]:starts[m + 1]]``.
        indices : ndarray of int32, shape (starts[-1],)
            Each query's are rising.

        Examples
        --------
        >>> print(*opsc.PointTree([[0.0], [2.0], [7.0]]).within([[1.0], [5.0], [8.0]], 1.5))
        [0 2 2 3] [0 1 2]
        """
        reach = number("radius", radius, 0, finite=False)
        tree, rows, _ = self._prepared(queries)
        rows = rows.copy()  # so that no other thread changes it between the two passes
        counts, starts = empty(rows, (len(rows),), _INT32), np.zeros(len(rows) + 1, np.int64)
        _opsc.tree_within(tree, rows, reach, counts, None, None)
        counts.cumsum(dtype=np.int64, out=starts[1:])
        indices = empty(counts, (int(starts[-1]),))
        _opsc.tree_within(tree, rows, reach, counts, starts, indices)
        return starts, indices
