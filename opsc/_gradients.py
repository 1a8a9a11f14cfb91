"""Gradients of any differentiable operator, and a check of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc._checks import Array
from opsc._operator import DESCRIPTIONS, FLOAT, Call, Operator


def _bind(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Operator, list[Any], Any]:
    name = getattr(function, "__name__", repr(function))
    found = DESCRIPTIONS.get(name)
    if found is None or found.function is not function or not found.operator.differentiable():
        raise TypeError(f"function must be a differentiable opsc operator, got {name}")
    return found.bind(args, kwargs)


def vjp(
    function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Any, Callable[[ArrayLike], tuple[Any, ...]]]:
    """Run an operator, and return its result with a function that gives its gradients.

    Parameters
    ----------
    function : callable
        A differentiable opsc operator.
    *args, **kwargs
        Its arguments. The arrays are not copied: change them only after the last pullback.

    Returns
    -------
    output : ndarray or tuple
        What ``function(*args, **kwargs)`` returns.
    pullback : callable
        Takes the gradient of the output (the float one, if there are several). Returns a tuple
        with one entry for each array argument, None where there is no gradient. It reuses what
        the forward pass found, and can be called many times.

    Examples
    --------
    >>> iou, pullback = opsc.vjp(opsc.diff_iou_rotated_2d, [0, 0, 2, 2, 0], [1, 0, 2, 2, 0])
    >>> grad1, grad2 = pullback(1.0)
    >>> print(iou.round(3), grad1[0].round(3))
    0.333 0.444
    """
    op, arrays, out = _bind(function, args, kwargs)
    call = Call(op, *arrays)
    return call.forward(out), call.backward


def gradcheck(
    function: Callable[..., Any],
    /,
    *args: Any,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
    **kwargs: Any,
) -> None:
    """Compare an operator's gradients with central differences, in float64.

    Each differentiable argument is moved along three seeded random directions. The check can
    fail within `eps` of a kink, such as a tie in max pooling or a whole-pixel flow.

    Parameters
    ----------
    function : callable
        A differentiable opsc operator.
    *args, **kwargs
        Its arguments.
    eps : float
        The size of the step in each element.
    rtol, atol : float
        The tolerance on each directional derivative. `rtol` is relative to the gradient's norm.

    Raises
    ------
    AssertionError
        If a gradient disagrees, or is NaN.

    Examples
    --------
    >>> opsc.gradcheck(opsc.diff_iou_rotated_2d, [0, 0, 4, 2, 0.3], [1, 0, 3, 3, -0.2])
    """
    op, given, _ = _bind(function, args, kwargs)
    arrays = Call(op, *given).arrays
    for position in op.differentiable():
        arrays[position] = arrays[position].astype(np.float64)

    def evaluate(position: int, array: Array) -> Any:
        result = Call(op, *arrays[:position], array, *arrays[position + 1 :]).forward()
        return result[op.outputs.index(FLOAT)] if isinstance(result, tuple) else result

    random = np.random.default_rng(0)
    weights = random.standard_normal(evaluate(0, arrays[0]).shape)
    gradients = Call(op, *arrays).backward(weights)
    for position in op.differentiable() * 3:
        step = eps * random.uniform(-1, 1, arrays[position].shape)
        after, before = arrays[position] + step, arrays[position] - step
        change = evaluate(position, after) - evaluate(position, before)
        numeric = np.sum(weights * change) / (2 * eps)
        # Far from 0 the step is rounded, so use the one that was taken.
        analytic = np.sum(gradients[position] * (after - before)) / (2 * eps)
        if not abs(analytic - numeric) <= atol + rtol * np.linalg.norm(gradients[position]):
            raise AssertionError(
                f"the gradient of {list(op.inputs)[position]} gives a slope of {analytic:.9g} "
                f"along a random direction, but finite differences give {numeric:.9g}"
            )
