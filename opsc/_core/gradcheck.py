"""A check of gradients, opsc's or the caller's own, against central differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opsc._core.call import Call
from opsc._core.checks import Array, as_array, number
from opsc._core.gradients import unwrap

_DIRECTIONS = 3
# Rounding drowns a small step far from the origin, and curvature spoils a large one near a pole.
# A wrong gradient fails them all.
_STEP_FACTORS = 1, 30, 1000, 1 / 30, 1 / 1000


class _Problem(NamedTuple):
    names: Sequence[str]
    values: list[Any]
    forward: Callable[..., Any]  # of the values
    backward: Callable[..., Sequence[Any]]  # of grad_output and the values; an entry for each value


def _is_float_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _in_float64(name: str, value: object) -> Any:
    if not isinstance(value, (np.ndarray, list)):
        return value
    array = as_array(name, value)
    return array.astype(np.float64) if _is_float_array(array) else array


def _own_problem(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> _Problem:
    entry, args, kwargs = unwrap(function, args, kwargs)
    if entry is None:
        raise TypeError(
            "function must be a differentiable opsc operator, unless backward= gives its gradients"
        )
    op, arrays, _ = entry.bind(args, kwargs)
    values = Call(op, *arrays).inputs
    for i in op.differentiable_inputs:
        values[i] = _in_float64("", values[i])

    def forward(*values: Any) -> tuple[Array, ...]:
        outputs = Call(op, *values).outputs()
        return tuple(outputs[position] for position in op.differentiable_outputs)

    return _Problem(
        list(op.inputs), values, forward, lambda grad, *values: Call(op, *values).backward(grad)
    )


def _callers_problem(
    function: Callable[..., Any],
    backward: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> _Problem:
    names = [f"argument {position}" for position in range(len(args))]
    values = list(map(_in_float64, names, args))
    # Whom the gradients belong to, if there are fewer of them than arguments.
    entry, all_args, _ = unwrap(function, args, kwargs)
    owners = [i for i, value in enumerate(values) if _is_float_array(value)]
    if entry is not None and len(all_args) == len(args):
        owners = [i for i in entry.operator.differentiable_inputs if i < len(args)]

    def copies(values: Sequence[Any]) -> list[Any]:  # the caller's code may write to them
        return [value.copy() if isinstance(value, np.ndarray) else value for value in values]

    def gradients(grad: Any, *values: Any) -> list[Any]:
        returned = backward(*copies([grad, *values]), **kwargs)
        returned = returned if isinstance(returned, (tuple, list)) else [returned]
        if len(returned) > len(values):
            raise ValueError(f"backward gave {len(returned)} gradients for {len(values)} arguments")
        given = dict(zip(owners, returned) if len(returned) == len(owners) else enumerate(returned))
        return [given.get(position) for position in range(len(values))]

    return _Problem(names, values, lambda *values: function(*copies(values), **kwargs), gradients)


def _float_outputs(problem: _Problem, values: Sequence[Any]) -> list[Array]:
    result = problem.forward(*values)
    outputs = [np.array(part) for part in (result if isinstance(result, tuple) else [result])]
    return [output for output in outputs if _is_float_array(output)]


def _slopes(
    problem: _Problem, weights: Sequence[Array], position: int, gradient: Array, step: Array
) -> tuple[float, float]:
    """The change of the weighted outputs over twice the step: as predicted, and as found."""
    value = problem.values[position]
    after, before = value + step, value - step
    high, low = (
        _float_outputs(
            problem, [*problem.values[:position], moved, *problem.values[position + 1 :]]
        )
        for moved in (after, before)
    )
    # Far from 0 the step is rounded, so use the one that was taken.
    predicted = np.sum(gradient * (after - before))
    return predicted, sum(np.sum(w * (a - b)) for w, a, b in zip(weights, high, low))


def gradcheck(
    function: Callable[..., Any],
    /,
    *args: Any,
    backward: Callable[..., Any] | None = None,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
    **kwargs: Any,
) -> bool:
    """Compare a function's gradients with central differences, in float64.

    Each argument that has a gradient is moved along three seeded random directions. The check can
    fail within `eps` of a kink, such as a tie in max pooling or a whole-pixel flow.

    Parameters
    ----------
    function : callable
        A differentiable opsc operator or, with `backward`, any function of arrays.
    *args, **kwargs
        Its arguments.
    backward : callable, optional
        Your own gradient: ``backward(grad_output, *args, **kwargs)``. It returns an entry for each
        of `args`, None where there is no gradient. A shorter result goes to the float arrays if
        there are that many, and otherwise to the first arguments. If `function` returns several
        float arrays, `grad_output` is a tuple.
    eps : float
        The size of the step in each element. Steps 30 and 1,000 times larger and smaller are
        tried before the check fails. Bind your function's own `eps` with `functools.partial`.
    rtol, atol : float
        The tolerance on each directional derivative. `rtol` is relative to the gradient's norm.

    Returns
    -------
    bool
        True, so that the call can stand in an ``assert``.

    Raises
    ------
    AssertionError
        If a gradient disagrees, is not finite or has the wrong shape.

    Examples
    --------
    >>> opsc.gradcheck(opsc.diff_iou_rotated_2d, [0, 0, 4, 2, 0.3], [1, 0, 3, 3, -0.2])
    True
    >>> opsc.gradcheck(np.sin, [0.5, 2.0], backward=lambda grad, x: grad * np.cos(x))
    True
    """
    eps, rtol, atol = number("eps", eps), number("rtol", rtol), number("atol", atol)
    if backward is None:
        problem = _own_problem(function, args, kwargs)
    else:
        problem = _callers_problem(function, backward, args, kwargs)
    values, random = problem.values, np.random.default_rng(0)

    def weighted_gradients() -> tuple[list[Array], dict[int, Any]]:
        outputs = _float_outputs(problem, values)
        weights = [np.asarray(random.standard_normal(output.shape)) for output in outputs]
        if not weights:
            raise TypeError("function must return a float array")
        gradients = problem.backward(tuple(weights) if weights[1:] else weights[0], *values)
        return weights, {i: np.asarray(g) for i, g in enumerate(gradients) if g is not None}

    if not _float_outputs(problem, values):  # integers in, integers out
        values[:] = [v.astype(np.float64) if isinstance(v, np.ndarray) else v for v in values]
    # Integers that turn out to have a gradient must be floats before it can be trusted.
    for position in weighted_gradients()[1]:
        values[position] = np.array(values[position], np.float64)
    weights, gradients = weighted_gradients()
    if not gradients:
        raise ValueError("backward must return at least one gradient")

    for position, gradient in list(gradients.items()) * _DIRECTIONS:
        name, shape = problem.names[position], values[position].shape
        if gradient.shape != shape:
            raise AssertionError(f"the gradient of {name} has shape {gradient.shape}, not {shape}")
        if not np.isfinite(gradient).all():
            raise AssertionError(f"the gradient of {name} is not finite")
        direction = random.uniform(-1, 1, shape)
        least = 8 * np.spacing(abs(values[position]))  # a smaller step would be none
        tried = []
        for size in [eps * factor for factor in _STEP_FACTORS]:
            changes = _slopes(
                problem, weights, position, gradient, np.fmax(size, least) * direction
            )
            analytic, numeric = np.divide(changes, 2 * size)
            if abs(analytic - numeric) <= atol + rtol * np.linalg.norm(gradient):
                break
            tried.append(f"a slope of {analytic:.9g}, but finite differences give {numeric:.9g}")
        else:
            raise AssertionError(
                f"along a random direction, the gradient of {name} gives {tried[0]}. The two also "
                "differ at a kink, such as flush edges, a tied maximum or a whole-pixel flow: if "
                "the input may be on one, move it a little and check again. The function must also "
                "compute in float64."
            )
    return True
