"""The focal loss, over independent sigmoids or over a softmax."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import broadcast, empty, summed
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Real, Shape, check_shape, choice, number
from opsc._core.description import Arrays, Float, Gradients, Index, Needed, Operator
from opsc._core.messages import LOWEST_INT64
from opsc._core.registry import described_by
from opsc._core.tangents import Point

Reduction: TypeAlias = Literal["none", "mean", "avg", "sum"]
_NONE, _MEAN, _SUM = range(3)


@dataclass(eq=False, repr=False)
class SigmoidFocalLoss(Operator):
    gamma: float
    alpha: float
    reduction: int

    name = "sigmoid_focal_loss"
    inputs = {
        "input": Float(grad=True),
        "target": Index(into="input", axis=1, lowest=LOWEST_INT64, beyond=1),
        "weight": Float(grad=True, optional=True),
    }
    outputs = {"loss": Float(grad=True)}
    runs_on_gpu = checks_values = True
    softmax: ClassVar[bool] = False

    @classmethod
    def parse(cls, gamma: Real, alpha: Real, reduction: str) -> SigmoidFocalLoss:
        kind = choice("reduction", reduction, {"none": _NONE, "mean": _MEAN, "sum": _SUM})
        return cls(number("gamma", gamma, 0), number("alpha", alpha), kind)

    def shapes(self, input: Shape, target: Shape, weight: Shape | None) -> list[Shape]:
        check_shape("input", input, "N", "C")
        check_shape("target", target, input[0])
        if weight is not None:
            check_shape("weight", weight, input[1])
        return [() if self.reduction != _NONE else target if self.softmax else input]

    def _divisor(self, rows: int) -> int:
        return max(rows, 1) if self.reduction == _MEAN else 1

    def _arguments(self, input: Array, target: Array, weight: Array | None) -> list[object]:
        options = self.gamma, self.alpha, 1 / self._divisor(len(input)), self.softmax
        return [input, target, weight, *options, self.reduction != _NONE]

    def forward(self, call: Call, input: Array, target: Array, weight: Array | None) -> Array:
        losses = call.empty() if self.reduction == _NONE else empty(input, (len(input), 1))
        columns = losses if losses.ndim == 2 else losses[:, None]
        _opsc.focal_loss_forward(*self._arguments(input, target, weight), columns, True)
        return losses if self.reduction == _NONE else summed(losses, (0, 1))

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        input, target, weight = inputs
        upstream = grads[0] if self.reduction == _NONE else broadcast(grads[0], (len(input), 1))
        columns = upstream if upstream.ndim == 2 else upstream[:, None]
        by_input, _, by_weight = empty_gradients(inputs, needed)
        if needed[0]:
            _opsc.focal_loss_backward(*self._arguments(input, target, weight), columns, by_input)
        if needed[2]:
            losses = empty(input, columns.shape)
            _opsc.focal_loss_forward(*self._arguments(input, target, None), losses, False)
            _opsc.sum_by_class(losses, columns, target, by_weight)
        return [by_input, None, by_weight]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        if name != "input" or self.softmax:
            return at.linear_tangent(name, change)
        xp, (rows, classes) = at.numpy, change.shape
        is_own = at.floats(at["target"])[:, None] == at.constant(np.arange(classes))
        own = at.floats(is_own)
        scale = own * self.alpha + (1 - own) * (1 - self.alpha)
        if at["weight"] is not None:
            scale = scale * ((own * at["weight"]).sum(1) + (1 - own.sum(1)))[:, None]
        # The logit of the right answer. The slope has long been constant at this limit.
        lead = xp.clip((2 * own - 1) * at[name], -1e9, 1e9)
        log_right, log_wrong = (-xp.logaddexp(xp.zeros_like(z), z) for z in (-lead, lead))
        slope = self.gamma * xp.exp(log_right) * log_right - xp.exp(log_wrong)
        terms = scale * (2 * own - 1) * xp.exp(self.gamma * log_wrong) * slope * change
        return terms if self.reduction == _NONE else terms.sum() / self._divisor(rows)


class SoftmaxFocalLoss(SigmoidFocalLoss):
    name = "softmax_focal_loss"
    inputs = {
        **SigmoidFocalLoss.inputs,
        "target": Index(into="input", axis=1, lowest=LOWEST_INT64),
    }
    softmax = True


@described_by(SigmoidFocalLoss)
def sigmoid_focal_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    reduction: Reduction = "mean",
) -> Array:
    """Return RetinaNet's focal loss, in which each class is a question of yes or no.

    With ``p`` the sigmoid of a logit, the target's class costs ``-alpha * (1 - p)**gamma * log(p)``
    and each other ``-(1 - alpha) * p**gamma * log(1 - p)``. It is accurate for logits of any size.

    Parameters
    ----------
    input : array_like, shape (N, C)
        Logits.
    target : array_like of int, shape (N,)
        A class, or for the background C or any negative number.
    weight : array_like, shape (C,), optional
        ``weight[target]`` scales the whole row. The background's weight is 1.
    gamma : float
        At least 0.
    alpha : float
    reduction : {"none", "mean", "avg", "sum"}

    Returns
    -------
    ndarray, shape (), or (N, C) without a reduction

    Examples
    --------
    >>> logits = [[0, 0], [1000, -1000]]
    >>> opsc.sigmoid_focal_loss(logits, [0, 2], reduction="none").round(3).tolist()
    [[0.043, 0.13], [750.0, 0.0]]
    >>> grad, _ = opsc.sigmoid_focal_loss_backward(1.0, logits, [0, 2], reduction="sum")
    >>> grad.round(3).tolist()
    [[-0.075, 0.224], [0.75, 0.0]]
    """
    return Call(SigmoidFocalLoss.parse(gamma, alpha, reduction), input, target, weight).forward()


@described_by(SoftmaxFocalLoss)
def softmax_focal_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    reduction: Reduction = "mean",
) -> Array:
    """Return the focal loss of classes that exclude each other.

    With ``p`` the softmax of the target's class, a row costs ``-alpha * (1 - p)**gamma * log(p)``.

    Parameters
    ----------
    input : array_like, shape (N, C)
        Logits.
    target : array_like of int, shape (N,)
        A class. A negative one costs 0, but counts in the mean.
    weight : array_like, shape (C,), optional
        ``weight[target]`` scales the row.
    gamma : float
        At least 0.
    alpha : float
    reduction : {"none", "mean", "avg", "sum"}

    Returns
    -------
    ndarray, shape (), or (N,) without a reduction

    Examples
    --------
    >>> opsc.softmax_focal_loss([[0, 0]], [0]).round(3).item()
    0.043
    >>> opsc.softmax_focal_loss_backward(1.0, [[0, 0]], [0])[0].round(3)
    array([[-0.075,  0.075]])
    """
    return Call(SoftmaxFocalLoss.parse(gamma, alpha, reduction), input, target, weight).forward()
