"""Nearest neighbours, and the Chamfer distance."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Int, Shape, integer
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator, Typed
from opsc._core.registry import described_by
from opsc._core.tangents import Point
from opsc._ops.neighbours.clouds import Clouds, batched, check_two_clouds, summed_by_point
from opsc._ops.neighbours.grouping import GroupingOperation

_INT32 = np.dtype(np.int32)


def _search(
    points: Clouds, queries: Clouds, shape: Shape, takes_roots: bool, matches: Array | None = None
) -> tuple[Array, Array]:
    """Distances or their squares, and indices. `matches` gets those too, with -1 for none."""
    rows = len(queries.rows), shape[-1]
    found = empty(points.rows, shape), empty(points.rows, shape, _INT32)
    by_row = [array if array is None else array.reshape(rows) for array in (*found, matches)]
    _opsc.find_nearest(*points, *queries, takes_roots, *by_row)
    return found


class _Matched(NamedTuple):
    """What the gradient's kernel takes first. See csrc/kernels/neighbours/pulls.h."""

    points: Array
    queries: Array
    matches: Array
    upstream: Array
    squares: Array | None = None

    def by_queries(self, addend: Array | None = None) -> Array:
        gradient = empty(self.queries, self.queries.shape)
        _opsc.find_pulls(*self, addend, None, gradient)
        return gradient

    def by_points(self) -> Array:
        (clouds, queries, k), axes = self.matches.shape, self.points.shape[2]
        pulls = empty(self.points, (clouds, queries, k, axes))
        _opsc.find_pulls(*self, None, pulls, None)
        rows = pulls.reshape(clouds, queries * k, axes)
        return summed_by_point(rows, self.matches.reshape(rows.shape[:2]), self.points.shape[1])


@dataclass(eq=False, repr=False)
class Knn(Operator):
    k: int

    name = "knn"
    inputs = {"points": Float(grad=True), "queries": Float(grad=True)}
    outputs = {"distances": Float(grad=True), "indices": Typed()}
    runs_on_gpu = True

    @classmethod
    def parse(cls, k: Int) -> Knn:
        return cls(integer("k", k, 1, COUNT_LIMIT))

    def shapes(self, points: Shape, queries: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), points, queries)
        return [(*queries[:-1], self.k)] * 2

    def forward(self, call: Call, points: Array, queries: Array) -> tuple[Array, Array]:
        shape = *queries.shape[:-1], self.k
        return _search(Clouds.of_batch(points), Clouds.of_batch(queries), shape, True)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        """It searches again, as stored graphs have no place for saved arrays."""
        points, queries = (batched(cloud, 2) for cloud in inputs)
        matches = empty(points, (*queries.shape[:2], self.k), _INT32)
        clouds = Clouds.of_batch(points), Clouds.of_batch(queries)
        squares, _ = _search(*clouds, matches.shape, False, matches)
        matched = _Matched(points, queries, matches, grads[0].reshape(matches.shape), squares)
        return [
            matched.by_points() if needed[0] else None,
            matched.by_queries() if needed[1] else None,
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
    runs_on_gpu = True

    def shapes(self, target: Shape, source: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), target, source)
        return [(*target[:-1], 3)] * 2

    def forward(self, call: Call, target: Array, source: Array) -> tuple[Array, Array]:
        return Knn(3).forward(call, source, target)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        return Knn(3).backward(grads, inputs[::-1], saved, needed[::-1])[::-1]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        return Knn(3).distance_tangent(at, at["source"], at["target"], change, name == "source")


class SquaredThreeNn(Operator):
    """As other extensions give it: squaring the distances would round them twice."""

    name = "three_nn_squared"
    inputs = {
        "target": Float(),
        "source": Float(),
        "unknown_batch_cnt": Index(optional=True),  # with both, the clouds are stacked
        "known_batch_cnt": Index(optional=True),
    }
    outputs = {"squares": Float(), "indices": Typed()}
    runs_on_gpu = checks_values = True

    def shapes(self, target: Shape, source: Shape, *counts: Shape | None) -> list[Shape]:
        return ThreeNn().shapes(target, source)

    def forward(
        self, call: Call, target: Array, source: Array, *counts: Any
    ) -> tuple[Array, Array]:
        if counts[0] is None:
            clouds = Clouds.of_batch(source), Clouds.of_batch(target)
        else:
            clouds = (
                Clouds.of_stack(source, "known_batch_cnt", counts[1]),
                Clouds.of_stack(target, "unknown_batch_cnt", counts[0]),
            )
        return _search(*clouds, (*target.shape[:-1], 3), False)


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
    runs_on_gpu = True

    def shapes(self, points1: Shape, points2: Shape) -> list[Shape]:
        check_two_clouds(list(self.inputs), points1, points2)
        return [points1[:-1], points2[:-1]] * 3

    def for_gpu(self) -> Operator:
        return _ChamferOnGpu()

    def matches_in(self, saved: Arrays, clouds: Arrays) -> Arrays:
        return saved

    def forward(self, call: Call, *clouds: Array) -> tuple[Array, ...]:
        saved = [call.empty(len(self.outputs) + i) for i in range(len(self.saved))]
        squares, indices = [], []
        for queries, points, matches in zip(clouds, clouds[::-1], self.matches_in(saved, clouds)):
            shape = queries.shape[:-1]
            found = _search(
                Clouds.of_batch(points), Clouds.of_batch(queries), (*shape, 1), False, matches
            )
            squares.append(found[0].reshape(shape))
            indices.append(found[1].reshape(shape))
        return *squares, *indices, *saved

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        clouds, matches = [batched(x, 2) for x in inputs], self.matches_in(saved, inputs)
        sides = [
            _Matched(
                clouds[1 - i],
                own,
                matches[i].reshape(*own.shape[:2], 1),
                grads[i].reshape(*own.shape[:2], 1),
            )
            for i, own in enumerate(clouds)
        ]
        return [
            sides[i].by_queries(sides[1 - i].by_points()) if needed[i] else None for i in (0, 1)
        ]


class _ChamferOnGpu(ChamferDistance):
    """It saves both clouds' matches in one flat array."""

    saved = {"matches": Typed()}

    def shapes(self, points1: Shape, points2: Shape) -> list[Shape]:
        *outputs, first, second = super().shapes(points1, points2)
        return [*outputs, (math.prod(first) + math.prod(second),)]

    def matches_in(self, saved: Arrays, clouds: Arrays) -> Arrays:
        first = math.prod(clouds[0].shape[:-1])
        return saved[0][:first], saved[0][first:]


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


@described_by(ThreeNn, SquaredThreeNn)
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
