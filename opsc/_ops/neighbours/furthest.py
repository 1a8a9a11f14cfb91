"""Furthest point sampling."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Int, Shape, check_shape, integer
from opsc._core.description import Float, Operator, Typed
from opsc._core.registry import described_by
from opsc._ops.neighbours.clouds import Clouds, batched, check_cloud


@dataclass(eq=False, repr=False)
class FurthestPointSample(Operator):
    num_points: int

    name = "furthest_point_sample"
    inputs = {"points": Float()}
    outputs = {"indices": Typed()}
    runs_on_gpu = True

    @classmethod
    def parse(cls, num_points: Int) -> FurthestPointSample:
        return cls(integer("num_points", num_points, 0, COUNT_LIMIT))

    def _picks(self, name: str, shape: Shape) -> list[Shape]:
        if shape[-2] == 0 and self.num_points > 0:
            raise ValueError(f"{name} must have a point to pick, got shape {tuple(shape)}")
        return [(*shape[:-2], self.num_points)]

    def shapes(self, points: Shape) -> list[Shape]:
        check_cloud("points", points)
        return self._picks("points", points)

    def forward(self, call: Call, points: Array) -> Array:
        picks = call.empty()
        _opsc.furthest_points(*Clouds.of_batch(points), batched(picks, 1))
        return picks


class FurthestPointSampleWithDist(FurthestPointSample):
    name = "furthest_point_sample_with_dist"
    inputs = {"distances": Float()}
    runs_on_gpu = False

    def shapes(self, distances: Shape) -> list[Shape]:
        check_shape("distances", distances, ..., "N", "N")
        check_shape("distances", distances, ..., distances[-2], distances[-2])
        return self._picks("distances", distances)

    def forward(self, call: Call, distances: Array) -> Array:
        picks = call.empty()
        _opsc.furthest_by_distances(batched(distances, 2), batched(picks, 1))
        return picks


@described_by(FurthestPointSample)
def furthest_point_sample(points: ArrayLike, num_points: Int) -> Array:
    """Pick the first point of a cloud, and then always the one furthest from the picks.

    It is exact, and ties go to the lower index. Once every point coincides with a pick, the first
    pick repeats. A point that is not finite is never picked, unless there is no other.

    Parameters
    ----------
    points : array_like, shape (..., N, D)
        Every column counts, so pass ``frame[:, :3]`` of a LiDAR frame.
    num_points : int

    Returns
    -------
    ndarray of int32, shape (..., num_points)
        Indices, in the order of picking.

    Examples
    --------
    >>> opsc.furthest_point_sample([[0, 0], [1, 0], [4, 0], [9, 0]], 3)
    array([0, 3, 2], dtype=int32)
    """
    return Call(FurthestPointSample.parse(num_points), points).forward()


@described_by(FurthestPointSampleWithDist)
def furthest_point_sample_with_dist(distances: ArrayLike, num_points: Int) -> Array:
    """Run `furthest_point_sample` on distances of any kind, given as a matrix.

    A point whose distance to itself is NaN is left out. Any other NaN is ignored.

    Parameters
    ----------
    distances : array_like, shape (..., N, N)
        Row ``i`` holds the distances from point ``i``.
    num_points : int

    Returns
    -------
    ndarray of int32, shape (..., num_points)

    Examples
    --------
    >>> opsc.furthest_point_sample_with_dist([[0, 1, 5], [1, 0, 4], [5, 4, 0]], 3)
    array([0, 2, 1], dtype=int32)
    """
    return Call(FurthestPointSampleWithDist.parse(num_points), distances).forward()
