"""Focal losses."""

from typing import Any

import numpy as np

from .types import Array, Arrays, Gradients


def _rows(input: Array, target: Array, weight: Array | None) -> Arrays:
    """Which entry is each row's class, and the row's weight."""
    own = target[:, None] == np.arange(input.shape[1])
    return own, np.where(own, 1 if weight is None else weight, 1).prod(1, keepdims=True)


def _cost(log_right: Array, log_wrong: Array, gamma: float) -> Arrays:
    """Of an answer with these probabilities, and its slope by the logit of the right one."""
    focus = np.exp(log_wrong) ** gamma
    entropy = np.where(log_right == -np.inf, 0, np.exp(log_right) * log_right)
    return -focus * log_right, focus * (gamma * entropy - np.exp(log_wrong))


def _sigmoid(
    input: Array,
    target: Array,
    weight: Array | None = None,
    gamma: float = 2.0,
    alpha: float = 0.25,
) -> Arrays:
    own, scale = _rows(input, target, weight)
    sign, scale = np.where(own, 1, -1), scale * np.where(own, alpha, 1 - alpha)
    loss, slope = _cost(-np.logaddexp(0, -sign * input), -np.logaddexp(0, sign * input), gamma)
    return scale * loss, scale * sign * slope


def _softmax(
    input: Array,
    target: Array,
    weight: Array | None = None,
    gamma: float = 2.0,
    alpha: float = 0.25,
) -> Arrays:
    own, scale = _rows(input, target, weight)
    largest = input.max(1, keepdims=True, initial=-np.inf)
    input = input - largest  # as in any softmax, an infinite one gives NaN
    others = np.where(own, -1e300, input)
    pooled = np.logaddexp.reduce(others, 1, keepdims=True)
    lead = np.where(own, input, 0).sum(1, keepdims=True) - pooled
    loss, slope = _cost(-np.logaddexp(0, -lead), -np.logaddexp(0, lead), gamma)
    counts, slopes = target[:, None] >= 0, slope * np.where(own, 1, -np.exp(others - pooled))
    return np.where(counts, alpha * scale * loss, 0)[:, 0], np.where(
        counts, alpha * scale * slopes, 0
    )


def _divisor(input: Array, reduction: str) -> int:
    return max(len(input), 1) if reduction in ("mean", "avg") else 1


def _by_class(by_row: Array, target: Array, weight: Array | None) -> Array | None:
    if weight is None:
        return None
    return np.array([by_row[target == label].sum() for label in range(len(weight))], np.float64)


def sigmoid_focal_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    **options: Any,
) -> Array:
    losses = _sigmoid(input, target, weight, **options)[0]
    return losses if reduction == "none" else np.array(losses.sum() / _divisor(input, reduction))


def sigmoid_focal_loss_backward(
    grad: Array,
    input: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    **options: Any,
) -> Gradients:
    grad = grad / _divisor(input, reduction)
    by_row = (grad * _sigmoid(input, target, None, **options)[0]).sum(1)
    by_input = grad * _sigmoid(input, target, weight, **options)[1]
    return [by_input, _by_class(by_row, target, weight)]


def softmax_focal_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    **options: Any,
) -> Array:
    losses = _softmax(input, target, weight, **options)[0]
    return losses if reduction == "none" else np.array(losses.sum() / _divisor(input, reduction))


def softmax_focal_loss_backward(
    grad: Array,
    input: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    **options: Any,
) -> Gradients:
    grad = grad / _divisor(input, reduction)
    by_row = grad * _softmax(input, target, None, **options)[0]
    by_input = grad[..., None] * _softmax(input, target, weight, **options)[1]
    return [by_input, _by_class(by_row, target, weight)]
