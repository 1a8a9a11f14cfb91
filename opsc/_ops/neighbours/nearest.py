"""Nearest neighbours, and the Chamfer distance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged, summed
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Int, Shape, integer
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator, Typed
from opsc._core.registry import described_by
from opsc._core.tangents import Point
from opsc._ops.neighbours.clouds import Clouds, batched, check_two_clouds
from opsc._ops.neighbours.grouping import GroupingOperation


def nearest(points: Array, queries: Array, k: int) -> tuple[Array, Array]:
    """Squared distances and indices."""
    shape = (*queries.shape[:-1], k)
    squares, indices = np.empty(shape, points.dtype), np.empty(shape, np.int32)
    known, asking = Clouds.of_batch(points), Clouds.of_batch(queries)
    _opsc.find_nearest(
        known.rows, asking.rows, known.ends, asking.ends, batched(squares, 1), batched(indices, 1)
    )
    return squares, indices


def _pulls(grad: Array, points: Array, others: Array, matches: Array) -> Array:
    """The gradient of each point's own squared distance, as (B, N, D)."""
    if others.shape[1] == 0:
        return np.zeros(points.shape, points.dtype)
    rows = matches + others.shape[1] * np.arange(len(others), dtype=np.int64)[:, None]
    matched = others.reshape(-1, others.shape[2]).take(rows, 0, mode="clip")
    return np.where(matches[..., None] < 0, 0, 2 * grad[..., None] * (points - matched))


def _summed_by_match(pulls: Array, matches: Array, shape: Shape) -> Array:
    sums, indices = np.empty(shape, pulls.dtype), matches[:, :, None, None].astype(np.int64)
    _opsc.grouping_backward(True, indices, None, sums, pulls[..., None])
    return sums


@dataclass(eq=False, repr=False)
class Knn(Operator):
    k: int

    name = "knn"
    inputs = {"points": Float(grad=True), "queries": Float(grad=True)}
    outputs = {"distances": Float(grad=True), "indices": Typed()}

    @classmethod
    def parse(cls, k: Int) -> Knn:
        return cls(integer("k", k, 1, COUNT_LIMIT))

    def shapes(self, points: Shape, queries: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), points, queries)
        return [(*queries[:-1], self.k)] * 2

    def forward(self, call: Call, points: Array, queries: Array) -> tuple[Array, Array]:
        squares, indices = nearest(points, queries, self.k)
        return np.sqrt(squares, out=squares), indices

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        """It searches again, as stored graphs have no place for saved arrays."""
        points, queries = (batched(cloud, 2) for cloud in inputs)
        squares, indices = (merged(array, 1) for array in nearest(points, queries, self.k))
        matches = np.where((squares > 0) & (squares < np.inf), indices, -1)
        with np.errstate(all="ignore"):
            by_square = grads[0].reshape(squares.shape) / (2 * np.sqrt(squares))
            pulls = _pulls(by_square, queries.repeat(self.k, 1), points, matches)
        by_query = pulls.reshape(*queries.shape[:2], self.k, queries.shape[2])
        return [
            -_summed_by_match(pulls, matches, points.shape) if needed[0] else None,
            summed(by_query, 2) if needed[1] else None,
        ]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        return self.distance_tangent(at, at["points"], at["queries"], change, name == "points")

    def distance_tangent(
        self, at: Point, points: Any, queries: Any, change: Any, points_move: bool
    ) -> Any:
        if points.shape[-2] == 0:
            return at.constant(np.zeros(at.output_shape))
        distances, indices = at.outputs(self, points=points, queries=queries)

        def by_slot(cloud: Any, is_searched: bool) -> Any:
            """(..., D, M, k), or broadcasting to that."""
            if not is_searched:
                return cloud.swapaxes(-1, -2)[..., None]
            features = cloud.swapaxes(-1, -2)
            return at.outputs(GroupingOperation(), features=features, indices=indices)[0]

        where, counts = at.numpy.where, (distances > 0) & (distances < np.inf)
        gaps = where(counts[..., None, :, :], by_slot(queries, False) - by_slot(points, True), 0)
        slopes = (gaps * by_slot(change, points_move)).sum(-3) / where(counts, distances, 1)
        return -slopes if points_move else slopes


class ThreeNn(Operator):
    name = "three_nn"
    inputs = {"target": Float(grad=True), "source": Float(grad=True)}
    outputs = Knn.outputs

    def shapes(self, target: Shape, source: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), target, source)
        return [(*target[:-1], 3)] * 2

    def forward(self, call: Call, target: Array, source: Array) -> tuple[Array, Array]:
        return Knn(3).forward(call, source, target)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        return Knn(3).backward(grads, inputs[::-1], saved, needed[::-1])[::-1]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        return Knn(3).distance_tangent(at, at["source"], at["target"], change, name == "source")


class ChamferDistance(Operator):
    name = "chamfer_distance"
    inputs = {"points1": Float(grad=True), "points2": Float(grad=True)}
    outputs = {
        "squares1": Float(grad=True),
        "squares2": Float(grad=True),
        "indices1": Typed(),
        "indices2": Typed(),
    }
    saved = {"matches1": Typed(), "matches2": Typed()}  # the indices, with -1 for none

    def shapes(self, points1: Shape, points2: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), points1, points2)
        return [points1[:-1], points2[:-1]] * 3

    def forward(self, call: Call, points1: Array, points2: Array) -> tuple[Array, ...]:
        both = nearest(points2, points1, 1), nearest(points1, points2, 1)
        squares, indices = ([array[..., 0] for array in pair] for pair in zip(*both))
        return *squares, *indices, *[np.where(s < np.inf, i, -1) for s, i in zip(squares, indices)]

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        clouds, matches = [batched(x, 2) for x in inputs], [batched(x, 1) for x in saved]
        with np.errstate(invalid="ignore", over="ignore"):
            pulls = [
                _pulls(batched(grads[i], 1), clouds[i], clouds[1 - i], matches[i]) for i in (0, 1)
            ]
            return [
                pulls[i] - _summed_by_match(pulls[1 - i], matches[1 - i], clouds[i].shape)
                if needed[i]
                else None
                for i in (0, 1)
            ]


@described_by(Knn)
def knn(points: ArrayLike, queries: ArrayLike, k: Int) -> tuple[Array, Array]:
    """Find the `k` nearest points to each query.

    They come nearest first, with ties by lower index. A distance that is not finite makes no
    neighbour. A short list is padded with index 0 at an infinite distance.

    Parameters
    ----------
    points : array_like, shape (..., N, D)
    queries : array_like, shape (..., M, D)
        The places to search around.
    k : int
        How many neighbours each query gets.

    Returns
    -------
    distances : ndarray, shape (..., M, k)
        Euclidean. One that is 0 or infinite has a gradient of 0.
    indices : ndarray of int32, shape (..., M, k)

    Examples
    --------
    >>> opsc.knn([[0, 0], [3, 4], [9, 9]], [[3, 4]], 2)
    (array([[0., 5.]]), array([[1, 0]], dtype=int32))
    >>> opsc.knn_backward(1.0, [[0, 0], [3, 4], [9, 9]], [[3, 4]], 2)[1]
    array([[0.6, 0.8]])
    """
    return Call(Knn.parse(k), points, queries).forward()


@described_by(ThreeNn)
def three_nn(target: ArrayLike, source: ArrayLike) -> tuple[Array, Array]:
    """Find the three nearest source points to each target: ``knn(source, target, 3)``.

    Parameters
    ----------
    target : array_like, shape (..., N, D)
        The places to search around.
    source : array_like, shape (..., M, D)
        The cloud, a point in each row.

    Returns
    -------
    distances : ndarray, shape (..., N, 3)
    indices : ndarray of int32, shape (..., N, 3)

    Examples
    --------
    >>> opsc.three_nn([[0, 0]], [[3, 4], [0, 1]])
    (array([[ 1.,  5., inf]]), array([[1, 0, 0]], dtype=int32))
    >>> opsc.three_nn_backward(1.0, [[0, 0]], [[3, 4], [0, 1]])[0]
    array([[-0.6, -1.8]])
    """
    return Call(ThreeNn(), target, source).forward()


@described_by(ChamferDistance)
def chamfer_distance(points1: ArrayLike, points2: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """Find each point's squared distance to the nearest point of the other cloud.

    A point with no finite distance gets infinity, index 0 and no gradient.

    Parameters
    ----------
    points1, points2 : array_like, shapes (..., N, D) and (..., M, D)
        The clouds, a point in each row.

    Returns
    -------
    squares1, squares2 : ndarray, shapes (..., N) and (..., M)
        The usual loss is the sum of their means.
    indices1, indices2 : ndarray of int32, shapes (..., N) and (..., M)
        The nearest points, with ties by lower index.

    Examples
    --------
    >>> clouds = [[0, 0]], [[3, 4], [1, 0]]
    >>> opsc.chamfer_distance(*clouds)[:2]
    (array([1.]), array([25.,  1.]))
    >>> opsc.chamfer_distance_backward(([1], None), *clouds)[0]
    array([[-2.,  0.]])
    """
    return Call(ChamferDistance(), points1, points2).forward()
