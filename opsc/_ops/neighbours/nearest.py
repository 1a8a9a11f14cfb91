"""Nearest neighbours, and the Chamfer distance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Int, Shape, integer
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator, Typed
from opsc._core.registry import described_by
from opsc._ops.neighbours.clouds import Clouds, batched, check_two_clouds


def _nearest(points: Array, queries: Array, k: int) -> tuple[Array, Array]:
    """Squared distances and indices."""
    shape = (*queries.shape[:-1], k)
    squares, indices = np.empty(shape, points.dtype), np.empty(shape, np.int32)
    known, asking = Clouds.of_batch(points), Clouds.of_batch(queries)
    _opsc.find_nearest(
        known.rows, asking.rows, known.ends, asking.ends, batched(squares, 1), batched(indices, 1)
    )
    return squares, indices


@dataclass(eq=False, repr=False)
class Knn(Operator):
    k: int

    name = "knn"
    inputs = {"points": Float(), "queries": Float()}
    outputs = {"distances": Float(), "indices": Typed()}

    @classmethod
    def parse(cls, k: Int) -> Knn:
        return cls(integer("k", k, 1, COUNT_LIMIT))

    def shapes(self, points: Shape, queries: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), points, queries)
        return [(*queries[:-1], self.k)] * 2

    def forward(self, call: Call, points: Array, queries: Array) -> tuple[Array, Array]:
        squares, indices = _nearest(points, queries, self.k)
        return np.sqrt(squares, out=squares), indices


class ThreeNn(Operator):
    name = "three_nn"
    inputs = {"target": Float(), "source": Float()}
    outputs = Knn.outputs

    def shapes(self, target: Shape, source: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), target, source)
        return [(*target[:-1], 3)] * 2

    def forward(self, call: Call, target: Array, source: Array) -> tuple[Array, Array]:
        return Knn(3).forward(call, source, target)


def _pulls(grad: Array, points: Array, others: Array, matches: Array) -> Array:
    """The gradient of each point's own squared distance, as (B, N, D)."""
    if others.shape[1] == 0:
        return np.zeros(points.shape, points.dtype)
    rows = matches + others.shape[1] * np.arange(len(others))[:, None]
    matched = others.reshape(-1, others.shape[2]).take(rows, 0, mode="clip")
    return np.where(matches[..., None] < 0, 0, 2 * grad[..., None] * (points - matched))


def _summed_by_match(pulls: Array, matches: Array, shape: Shape) -> Array:
    sums, indices = np.empty(shape, pulls.dtype), matches[:, :, None, None].astype(np.int64)
    _opsc.grouping_backward(True, indices, None, sums, pulls[..., None])
    return sums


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
        both = _nearest(points2, points1, 1), _nearest(points1, points2, 1)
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
    k : int

    Returns
    -------
    distances : ndarray, shape (..., M, k)
        Euclidean, without a gradient.
    indices : ndarray of int32, shape (..., M, k)

    Examples
    --------
    >>> opsc.knn([[0, 0], [3, 4], [9, 9]], [[3, 4]], 2)
    (array([[0., 5.]]), array([[1, 0]], dtype=int32))
    """
    return Call(Knn.parse(k), points, queries).forward()


@described_by(ThreeNn)
def three_nn(target: ArrayLike, source: ArrayLike) -> tuple[Array, Array]:
    """Find the three nearest source points to each target: ``knn(source, target, 3)``.

    Parameters
    ----------
    target : array_like, shape (..., N, D)
    source : array_like, shape (..., M, D)

    Returns
    -------
    distances : ndarray, shape (..., N, 3)
    indices : ndarray of int32, shape (..., N, 3)

    Examples
    --------
    >>> opsc.three_nn([[0, 0]], [[3, 4], [0, 1]])
    (array([[ 1.,  5., inf]]), array([[1, 0, 0]], dtype=int32))
    """
    return Call(ThreeNn(), target, source).forward()


@described_by(ChamferDistance)
def chamfer_distance(points1: ArrayLike, points2: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """Find each point's squared distance to the nearest point of the other cloud.

    A point with no finite distance gets infinity, index 0 and no gradient.

    Parameters
    ----------
    points1, points2 : array_like, shapes (..., N, D) and (..., M, D)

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
