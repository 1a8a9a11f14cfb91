"""Convolution and pooling over a table of neighbours."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty, summed
from opsc._core.call import Call
from opsc._core.checks import Array, Real, Shape, check_shape, number
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator, Verbatim
from opsc._core.registry import described_by
from opsc._core.tangents import Point
from opsc._ops.sparse.sites import checked_table
from opsc._ops.sparse.tables import inverse_of


def _convolved(
    features: Array, table: Array, checks: bool, weights: Array, bias: Array | None
) -> Array:
    output = empty(features, (table.shape[1], weights.shape[2]))
    with checked_table(table, len(features)) as checked:
        _opsc.sparse_conv(features, checked, checks, weights, bias, output)
    return output


class SparseConv(Operator):
    name = "sparse_conv"
    inputs = {
        "features": Float(grad=True),
        "neighbours": Verbatim(),
        "weight": Float(grad=True),
        "bias": Float(grad=True, optional=True),
    }
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("features", "weight", "bias")
    runs_on_gpu = checks_values = True

    def shapes(
        self, features: Shape, table: Shape, weight: Shape, bias: Shape | None
    ) -> list[Shape]:
        check_shape("features", features, "N", "C")
        check_shape("neighbours", table, "T", "M")
        check_shape("weight", weight, ..., features[1], "O")
        if math.prod(weight[:-2]) != table[0]:
            raise ValueError(f"weight must have the table's {table[0]} taps, got {tuple(weight)}")
        if bias is not None:
            check_shape("bias", bias, weight[-1])
        return [(table[1], weight[-1])]

    def forward(
        self, call: Call, features: Array, table: Array, weight: Array, bias: Array | None
    ) -> Array:
        weights = weight.reshape(len(table), *weight.shape[-2:])
        return _convolved(features, table, self.checks_values, weights, bias)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        (grad,), (features, table, weight, _) = grads, inputs
        weights = weight.reshape(len(table), *weight.shape[-2:])
        grad_features = grad_weights = None
        if needed[0]:
            inverse = inverse_of(table, len(features), self.checks_values)
            grad_features = _convolved(grad, inverse, False, weights.swapaxes(1, 2), None)
        if needed[2]:
            grad_weights = empty(weights, weights.shape)
            with checked_table(table, len(features)) as checked:
                _opsc.sparse_weight_gradient(features, checked, False, grad, grad_weights)
        return [grad_features, None, grad_weights, summed(grad, 0) if needed[3] else None]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        return at.biased_tangent(name, change)


class ConvOnOwnTable(SparseConv):
    """For a layer that has found the table itself. On a GPU, checking it would cost a wait."""

    checks_values = False


@dataclass(eq=False, repr=False)
class SparseMaxPool(Operator):
    initial: float
    has_initial: bool

    name = "sparse_max_pool"
    inputs = {"features": Float(grad=True), "neighbours": Verbatim()}
    outputs = {"output": Float(grad=True)}
    runs_on_gpu = checks_values = True

    @classmethod
    def parse(cls, initial: Real | None) -> SparseMaxPool:
        if initial is None:
            return cls(0.0, False)
        return cls(number("initial", initial, finite=False), True)

    def _pooled(
        self, features: Array, table: Array, checks: bool, winning_taps: Array | None
    ) -> Array:
        output = empty(features, (table.shape[1], features.shape[1]))
        start = self.initial, self.has_initial
        with checked_table(table, len(features)) as checked:
            _opsc.sparse_max_pool_forward(features, checked, checks, *start, output, winning_taps)
        return output

    def shapes(self, features: Shape, table: Shape) -> list[Shape]:
        check_shape("features", features, "N", "C")
        check_shape("neighbours", table, "T", "M")
        return [(table[1], features[1])]

    def forward(self, call: Call, features: Array, table: Array) -> Array:
        return self._pooled(features, table, True, None)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        features, table = inputs
        result, inverse = empty(features, features.shape), inverse_of(table, len(features))
        taps = None if self.has_initial else empty(features, grads[0].shape)
        maxima = self._pooled(features, table, False, taps)
        _opsc.sparse_max_pool_backward(features, inverse, maxima, taps, grads[0], result)
        return [result, None]


@described_by(SparseConv)
def sparse_conv(
    features: ArrayLike, neighbours: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> Array:
    """Convolve the features of active sites. The table decides what kind of layer it is.

    Parameters
    ----------
    features : array_like, shape (N, C)
        A row for each active site of the input.
    neighbours : array_like of int, shape (T, M)
        From `submanifold_neighbours`, `sparse_neighbours` or `inverse_neighbours`.
    weight : array_like, shape (..., C, O)
        Its first axes are the kernel's, with T taps in all. It is not flipped.
    bias : array_like, shape (O,), optional

    Returns
    -------
    ndarray, shape (M, O)

    Examples
    --------
    >>> table = opsc.submanifold_neighbours([[0, 4], [0, 5], [0, 9]], [10])
    >>> arrays = [[1], [2], [3]], table, [[[100]], [[10]], [[1]]]
    >>> opsc.sparse_conv(*arrays).ravel()
    array([ 12., 120.,  30.])
    >>> opsc.sparse_conv_backward(1.0, *arrays)[1].ravel()
    array([1., 6., 2.])
    """
    return Call(SparseConv(), features, neighbours, weight, bias).forward()


@described_by(SparseMaxPool)
def sparse_max_pool(
    features: ArrayLike, neighbours: ArrayLike, *, initial: Real | None = None
) -> Array:
    """Take the maximum of each site's neighbours. A site without any gives 0.

    The first maximum takes the gradient, and a NaN propagates.

    Parameters
    ----------
    features : array_like, shape (N, C)
        A row for each active site of the input.
    neighbours : array_like of int, shape (T, M)
        From `sparse_neighbours` or `submanifold_neighbours`.
    initial : float, optional
        For weights trained with mmcv or spconv, pass 0. The maximum then starts there, as in
        `numpy.max`, and every neighbour that equals it gets its whole gradient.

    Returns
    -------
    ndarray, shape (M, C)

    Examples
    --------
    >>> arrays = [[1], [2], [-3]], [[1, -1], [0, 2]]
    >>> opsc.sparse_max_pool(*arrays).ravel(), opsc.sparse_max_pool_backward(1.0, *arrays).ravel()
    (array([ 2., -3.]), array([0., 1., 1.]))
    >>> opsc.sparse_max_pool(*arrays, initial=0).ravel()
    array([2., 0.])
    """
    return Call(SparseMaxPool.parse(initial), features, neighbours).forward()
