"""Gathering, grouping and interpolating the features of points, which share one kernel."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import Array, Shape, check_shape
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator
from opsc._core.registry import described_by
from opsc._ops.neighbours.clouds import Clouds, batched, check_batch


class GatherPoints(Operator):
    name = "gather_points"
    inputs = {
        "features": Float(grad=True),
        "indices": Index(into="features", axis=-1, int32_on_gpu=True),
    }
    outputs = {"output": Float(grad=True)}
    linear_inputs: ClassVar[tuple[str, ...]] = ("features",)
    slot_axes: ClassVar[tuple[str, ...]] = ("M",)
    runs_on_gpu = checks_values = True

    def shapes(self, features: Shape, indices: Shape, *others: Shape) -> list[Shape]:
        check_shape("features", features, ..., "C", "N")
        check_batch("indices", indices, "features", features[:-2], *self.slot_axes)
        return [(*features[:-1], *indices[len(features) - 2 :])]

    def arguments(self, grouped: Array, features: Array, *others: Array) -> list[Any]:
        """For both kernels."""
        slots = math.prod(grouped.shape[features.ndim - 1 :])
        features, terms = batched(features, 2), others[0].shape[-1] if others[1:] else 1
        indices, *weights = [array.reshape(len(features), 1, slots, terms) for array in others]
        grouped = grouped.reshape(*features.shape[:2], 1, slots)
        return [False, indices, weights[0] if weights else None, features, grouped]

    def forward(self, call: Call, *inputs: Array) -> Array:
        output = call.empty()
        _opsc.grouping_forward(*self.arguments(output, *inputs))
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        result = empty(inputs[0], inputs[0].shape)
        _opsc.grouping_backward(*self.arguments(grads[0], result, *inputs[1:]))
        return [result, *[None] * len(inputs[1:])]


class GroupingOperation(GatherPoints):
    name = "grouping_operation"
    slot_axes = ("M", "S")


class ThreeInterpolate(GatherPoints):
    name = "three_interpolate"
    inputs = {**GatherPoints.inputs, "weight": Float(grad=True)}
    linear_inputs = ("features", "weight")
    slot_axes = ("M", "K")

    def shapes(self, features: Shape, indices: Shape, *others: Shape) -> list[Shape]:
        (output,) = super().shapes(features, indices)
        check_shape("weight", others[0], *indices)
        return [output[:-1]]

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        features, indices, _ = inputs
        by_features = super().backward(grads, inputs, saved, needed)[0] if needed[0] else None
        if not needed[2]:
            return [by_features, None, None]
        by_weight = empty(features, indices.shape)
        _, terms, slopes, *others = self.arguments(grads[0], features, indices, by_weight)
        _opsc.weight_slopes(terms, *others, slopes)
        return [by_features, None, by_weight]


class StackGroupPoints(GatherPoints):
    name = "stack_group_points"
    inputs = {
        "features": Float(grad=True),
        "indices": Index(lowest=-1),
        "feature_counts": Index(),
        "index_counts": Index(),
    }

    def shapes(self, features: Shape, indices: Shape, *counts: Shape) -> list[Shape]:
        check_shape("features", features, "N", "C")
        check_shape("indices", indices, "M", "S")
        check_shape("feature_counts", counts[0], "B")
        check_shape("index_counts", counts[1], *counts[0])
        return [(indices[0], features[1], indices[1])]

    def arguments(self, grouped: Array, features: Array, *others: Array) -> list[Any]:
        return [True, others[0][None, ..., None], None, features[None], grouped[None]]

    def _rows(self, checks: bool, features: Array, indices: Array, *counts: Array) -> Array:
        """Of the whole stack."""
        known = Clouds.of_stack(features, "feature_counts", counts[0])
        groups, rows = (
            Clouds.of_stack(indices, "index_counts", counts[1]),
            empty(indices, indices.shape),
        )
        try:
            _opsc.stack_rows(len(features), *known[1:], *groups, checks, rows)
        except ValueError:
            raise ValueError(
                "indices must be below their own cloud's entry in feature_counts"
            ) from None
        return rows

    def forward(self, call: Call, *inputs: Array) -> Array:
        return super().forward(call, inputs[0], self._rows(True, *inputs))

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        by_features, _ = super().backward(
            grads, [inputs[0], self._rows(False, *inputs)], saved, needed
        )
        return [by_features, None, None, None]


@described_by(GatherPoints)
def gather_points(features: ArrayLike, indices: ArrayLike) -> Array:
    """Take the features of chosen points. A point that is chosen twice sums its gradients.

    Parameters
    ----------
    features : array_like, shape (..., C, N)
        Channels first: pass ``points.T`` for the rows of a cloud.
    indices : array_like of int, shape (..., M)
        The chosen points, each below N.

    Returns
    -------
    ndarray, shape (..., C, M)

    Examples
    --------
    >>> opsc.gather_points([[5, 6, 7]], [2, 0, 2])
    array([[7., 5., 7.]])
    >>> opsc.gather_points_backward(1.0, [[5, 6, 7]], [2, 0, 2])
    array([[1., 0., 2.]])
    """
    return Call(GatherPoints(), features, indices).forward()


@described_by(GroupingOperation)
def grouping_operation(features: ArrayLike, indices: ArrayLike) -> Array:
    """Take the features of each group of points that `ball_query` or `knn` found.

    Parameters
    ----------
    features : array_like, shape (..., C, N)
        Channels first, with a column for each point.
    indices : array_like of int, shape (..., M, S)
        The S points of each of the M groups, each below N.

    Returns
    -------
    ndarray, shape (..., C, M, S)

    Examples
    --------
    >>> opsc.grouping_operation([[5, 6, 7]], [[0, 1], [2, 2]]).tolist()
    [[[5.0, 6.0], [7.0, 7.0]]]
    >>> opsc.grouping_operation_backward(1.0, [[5, 6, 7]], [[0, 1], [2, 2]])
    array([[1., 1., 2.]])
    """
    return Call(GroupingOperation(), features, indices).forward()


@described_by(ThreeInterpolate)
def three_interpolate(features: ArrayLike, indices: ArrayLike, weight: ArrayLike) -> Array:
    """Give each target a weighted sum of its neighbours' features.

    Parameters
    ----------
    features : array_like, shape (..., C, N)
        Channels first, with a column for each source point.
    indices : array_like of int, shape (..., M, K)
        From `three_nn`, or from `knn` for any K.
    weight : array_like, shape (..., M, K)
        Used as it is: normalise it first.

    Returns
    -------
    ndarray, shape (..., C, M)

    Examples
    --------
    >>> arrays = [[4, 8, 16]], [[0, 1, 2]], [[0.5, 0.25, 0.25]]
    >>> opsc.three_interpolate(*arrays)
    array([[8.]])
    >>> opsc.three_interpolate_backward(1.0, *arrays)
    (array([[0.5 , 0.25, 0.25]]), array([[ 4.,  8., 16.]]))
    """
    return Call(ThreeInterpolate(), features, indices, weight).forward()


@described_by(StackGroupPoints)
def stack_group_points(
    features: ArrayLike, indices: ArrayLike, feature_counts: ArrayLike, index_counts: ArrayLike
) -> Array:
    """Run `grouping_operation` on clouds of different sizes, given one after the other.

    Parameters
    ----------
    features : array_like, shape (N, C)
        A row for each point of all the clouds.
    indices : array_like of int, shape (M, S)
        They count from the start of their own cloud. -1 gives zeros, as does 0 in an empty cloud.
    feature_counts, index_counts : array_like of int, shape (B,)
        How many of the rows each cloud has.

    Returns
    -------
    ndarray, shape (M, C, S)

    Examples
    --------
    >>> arrays = [[5], [6], [7]], [[0, -1], [1, 0]], [1, 2], [1, 1]
    >>> opsc.stack_group_points(*arrays).tolist()
    [[[5.0, 0.0]], [[7.0, 6.0]]]
    >>> opsc.stack_group_points_backward(1.0, *arrays).ravel()
    array([1., 1., 1.])
    """
    return Call(StackGroupPoints(), features, indices, feature_counts, index_counts).forward()
