"""PAConv's weighing of each neighbour's features by its scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Shape, check_shape, choice
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator
from opsc._core.registry import described_by
from opsc._core.tangents import Point
from opsc._ops.neighbours.clouds import batched, check_batch

_SUM, _MEAN, _MAXIMUM = range(3)


@dataclass(eq=False, repr=False)
class AssignScoreWithK(Operator):
    aggregate: int

    name = "assign_score_withk"
    inputs = {
        "scores": Float(grad=True),
        "point_features": Float(grad=True),
        "center_features": Float(grad=True),
        "knn_idx": Index(into="point_features", axis=-3),
    }
    outputs = {"output": Float(grad=True)}

    @classmethod
    def parse(cls, aggregate: str) -> AssignScoreWithK:
        return cls(choice("aggregate", aggregate, {"sum": _SUM, "avg": _MEAN, "max": _MAXIMUM}))

    def shapes(self, scores: Shape, points: Shape, centers: Shape, indices: Shape) -> list[Shape]:
        check_shape("scores", scores, ..., "P", "K", "M")
        check_batch("point_features", points, "scores", scores[:-3], "N", "M", "O")
        check_shape("scores", scores, ..., points[-2])
        check_shape("center_features", centers, *points)
        check_shape("knn_idx", indices, *scores[:-1])
        return [(*scores[:-3], points[-1], *scores[-3:-1])]

    def _scaled(self, scores: Array) -> Array:
        return scores / max(scores.shape[-1], 1) if self.aggregate == _MEAN else scores

    def _arguments(self, output: Array, inputs: Arrays) -> list[Any]:
        scores, points, centers, indices = inputs
        firsts = np.broadcast_to(indices[..., :1], indices.shape)
        slots = [merged(batched(array, 2), 1) for array in (indices, firsts)]
        scores = self._scaled(scores).reshape(*slots[0].shape, scores.shape[-1])
        features = batched(points, 3), batched(centers, 3)
        return [
            scores,
            *features,
            *slots,
            self.aggregate == _MAXIMUM,
            merged(batched(output, 3), 2),
        ]

    def forward(self, call: Call, *inputs: Array) -> Array:
        output = call.empty()
        _opsc.assign_score_forward(*self._arguments(output, inputs))
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        arguments = self._arguments(grads[0], inputs)
        results = empty_gradients(arguments[:3], needed)
        _opsc.assign_score_backward(*arguments, *results)
        return [None if results[0] is None else self._scaled(results[0]), *results[1:], None]

    def is_linear_in(self, name: str) -> bool:
        return self.aggregate != _MAXIMUM

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        if name == "scores" or not self.is_linear_in(name):
            return at.linear_tangent(name, change)
        zeros = at.numpy.zeros_like(at[name])  # the other features are a separate term
        return at.output(**{"point_features": zeros, "center_features": zeros, name: change})


@described_by(AssignScoreWithK)
def assign_score_withk(
    scores: ArrayLike,
    point_features: ArrayLike,
    center_features: ArrayLike,
    knn_idx: ArrayLike,
    aggregate: Literal["sum", "avg", "mean", "max"] = "sum",
) -> Array:
    """Combine M versions of each neighbour's features by its scores, as PAConv does.

    Neighbour ``k`` of centre ``p`` has the terms ``scores[p, k, m] * (point_features[knn_idx[p, k],
    m] - center_features[knn_idx[p, 0], m])``. The first neighbour thus stands for the centre.

    Parameters
    ----------
    scores : array_like, shape (..., P, K, M)
        Each neighbour's weight for each of the M versions.
    point_features, center_features : array_like, shape (..., N, M, O)
        Each point's M versions, as a neighbour and as a centre.
    knn_idx : array_like of int, shape (..., P, K)
        The K neighbours of each of the P centres.
    aggregate : {"sum", "avg", "mean", "max"}
        How the M terms are combined.

    Returns
    -------
    ndarray, shape (..., O, P, K)

    Examples
    --------
    >>> arrays = [[[1], [10]]], [[[5]], [[7]]], [[[1]], [[2]]], [[0, 1]]
    >>> opsc.assign_score_withk(*arrays)
    array([[[ 4., 60.]]])
    >>> opsc.assign_score_withk_backward(1.0, *arrays)[2].ravel()[0].item()
    -11.0
    """
    op = AssignScoreWithK.parse(aggregate)
    return Call(op, scores, point_features, center_features, knn_idx).forward()
