"""The ball query, on batched and on stacked clouds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Int, Real, Shape, check_shape, integer, number
from opsc._core.description import Float, Index, Operator, OutputShape, Typed, Unknown
from opsc._core.registry import described_by
from opsc._ops.neighbours.clouds import Clouds, check_two_clouds


@dataclass(eq=False, repr=False)
class BallQuery(Operator):
    radius: float
    sample_num: int  # 0 for no cap
    min_radius: float

    name = "ball_query"
    inputs = {"points": Float(), "centers": Float()}
    outputs = {"indices": Typed(), "counts": Typed()}
    runs_on_gpu = True

    @classmethod
    def parse(cls, radius: Real, sample_num: Int | None, min_radius: Real) -> BallQuery:
        inner = number("min_radius", min_radius, 0)
        outer = number("radius", radius, inner, finite=False)
        if sample_num is None:
            return _UNCAPPED[cls](outer, 0, inner)
        return cls(outer, integer("sample_num", sample_num, 1, COUNT_LIMIT), inner)

    def shapes(self, points: Shape, centers: Shape) -> list[OutputShape]:
        check_two_clouds(["points", "centers"], points, centers)
        slots = self.sample_num if self.static_shapes else Unknown("fullest")
        return [(*centers[:-1], slots), centers[:-1]]

    def search(self, points: Clouds, centers: Clouds, shape: Shape) -> tuple[Array, Array]:
        arguments, rows = (*points, *centers, self.min_radius, self.radius), centers.rows
        counts = empty(rows, rows.shape[:1], np.dtype(np.int32))
        slots = self.sample_num or _opsc.find_in_balls(*arguments, None, counts, False)
        indices = empty(counts, (len(rows), slots))
        if slots:
            _opsc.find_in_balls(*arguments, indices, counts, not self.sample_num)
        return indices.reshape(*shape, slots), counts.reshape(shape)

    def forward(self, call: Call, *clouds: Array) -> tuple[Array, Array]:
        points, centers = clouds
        return self.search(Clouds.of_batch(points), Clouds.of_batch(centers), centers.shape[:-1])


class StackBallQuery(BallQuery):
    name = "stack_ball_query"
    inputs = {**BallQuery.inputs, "point_counts": Index(), "center_counts": Index()}
    checks_values = True

    def shapes(self, points: Shape, centers: Shape, *counts: Shape) -> list[OutputShape]:
        check_shape("points", points, "N", "D")
        check_shape("point_counts", counts[0], "B")
        check_shape("center_counts", counts[1], *counts[0])
        return super().shapes(points, centers)

    def forward(self, call: Call, *inputs: Array) -> tuple[Array, Array]:
        points, centers, point_counts, center_counts = inputs
        return self.search(
            Clouds.of_stack(points, "point_counts", point_counts),
            Clouds.of_stack(centers, "center_counts", center_counts),
            centers.shape[:1],
        )


class BallQueryAll(BallQuery):
    name = "ball_query_all"
    static_shapes = False


class StackBallQueryAll(StackBallQuery):
    name = "stack_ball_query_all"
    static_shapes = False


_UNCAPPED: dict[type, type[BallQuery]] = {
    BallQuery: BallQueryAll,
    StackBallQuery: StackBallQueryAll,
}


@described_by(BallQuery, BallQueryAll)
def ball_query(
    points: ArrayLike,
    centers: ArrayLike,
    radius: Real,
    sample_num: Int | None,
    *,
    min_radius: Real = 0.0,
) -> tuple[Array, Array]:
    """Find the first points, by index, within a radius of each centre.

    A point counts if ``min_radius <= distance < radius``, or if its distance is 0.

    Parameters
    ----------
    points : array_like, shape (..., N, D)
    centers : array_like, shape (..., M, D)
    radius : float
    sample_num : int or None
        The most that a ball keeps. With None it keeps all, and the fullest ball sets the shape.
    min_radius : float

    Returns
    -------
    indices : ndarray of int32, shape (..., M, sample_num)
        Rising, and padded with the first. An empty ball's are 0.
    counts : ndarray of int32, shape (..., M)
        How many of them are not padding.

    Examples
    --------
    >>> indices, counts = opsc.ball_query([[9, 0], [1, 0], [2, 0], [0, 0]], [[0, 0]], 2, 3)
    >>> print(indices, counts)
    [[1 3 1]] [2]
    """
    return Call(BallQuery.parse(radius, sample_num, min_radius), points, centers).forward()


@described_by(StackBallQuery, StackBallQueryAll)
def stack_ball_query(
    points: ArrayLike,
    centers: ArrayLike,
    point_counts: ArrayLike,
    center_counts: ArrayLike,
    radius: Real,
    sample_num: Int | None,
    *,
    min_radius: Real = 0.0,
) -> tuple[Array, Array]:
    """Run `ball_query` on clouds of different sizes, given one after the other.

    Parameters
    ----------
    points : array_like, shape (N, D)
        The clouds, one after the other.
    centers : array_like, shape (M, D)
    point_counts, center_counts : array_like of int, shape (B,)
        How many of the rows each cloud has.
    radius : float
    sample_num : int or None
        The most that a ball keeps. With None it keeps all, and the fullest ball sets the shape.
    min_radius : float

    Returns
    -------
    indices : ndarray of int32, shape (M, sample_num)
        They count from the start of the centre's own cloud.
    counts : ndarray of int32, shape (M,)

    Examples
    --------
    >>> points, centers = [[0, 0], [5, 0], [0, 0]], [[0, 0], [0, 0]]
    >>> opsc.stack_ball_query(points, centers, [1, 2], [1, 1], 1, 2)[0].tolist()
    [[0, 0], [1, 1]]
    """
    op = StackBallQuery.parse(radius, sample_num, min_radius)
    return Call(op, points, centers, point_counts, center_counts).forward()
