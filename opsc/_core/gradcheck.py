"""A check of gradients, opsc's or the caller's own, against central differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from opsc._core.checks import Array, number
from opsc._core.differences import Judge, Tolerance
from opsc._core.gradient_problems import is_float_array, problem_of

_DIRECTIONS = 3
_MOST_CHECKED_SINGLY = 128
_SHARE_OF_NORM = 1e-3  # in one element's scale, so that a slope of 0 may have some curvature


def _fail(judge: Judge, index: int, is_missing: bool) -> NoReturn:
    name, shape = judge.problem.names[judge.position], judge.value.shape
    found = judge.slopes(judge.along([index], np.ones(shape)), judge.steps[0]).found
    place = f" at {[int(i) for i in np.unravel_index(index, shape)]}" if shape else ""
    if is_missing:
        raise AssertionError(
            f"backward gives no gradient for {name}, but finite differences give {found:.9g}"
            f"{place}. To leave a constant array out, pass it by keyword."
        )
    raise AssertionError(
        f"the gradient of {name}{place} is {judge.gradient.flat[index]:.9g}, but finite "
        f"differences give {found:.9g}. The two also differ at a kink, such as flush edges, a tied "
        "maximum or a whole-pixel flow: if the input may be on one, move it a little and check "
        "again."
    )


def _worst_wrong_element(judge: Judge, random: np.random.Generator) -> int | None:
    shape, errors = judge.value.shape, {}
    for index in range(judge.value.size if judge.value.size <= _MOST_CHECKED_SINGLY else 0):
        scale = float(abs(judge.gradient.flat[index])) + _SHARE_OF_NORM * judge.norm
        if slopes := judge.disagreement(judge.along([index], np.ones(shape)), scale):
            errors[index] = slopes.error
    if errors:
        return max(errors, key=errors.__getitem__)
    moves = [(np.asarray(random.uniform(-1, 1, shape)), judge.norm) for _ in range(_DIRECTIONS)]
    # A wrong factor shows best uphill, where no terms cancel.
    moves.append((np.asarray(np.sign(judge.gradient)), float(abs(judge.gradient).sum())))
    for direction, scale in moves:
        if judge.disagreement(direction, scale):
            return judge.worst_element(direction)
    return None


def gradcheck(
    function: Callable[..., Any],
    /,
    *args: Any,
    backward: Callable[..., Any] | None = None,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 0.0,
    **kwargs: Any,
) -> bool:
    """Compare a function's gradients with central differences.

    Each argument that has a gradient is moved uphill, along three seeded random directions and, if
    it has at most 128 elements, along each of those. The check can fail within `eps` of a kink,
    such as a tie in max pooling or a whole-pixel flow.

    The arrays are passed as float64. A function that computes in float32 all the same gets steps
    1,000 times larger, and an `rtol` of at least 2e-3.

    Parameters
    ----------
    function : callable
        A differentiable opsc operator, a function made of `opsc.autograd`'s and autograd's, or,
        with `backward`, any function of arrays.
    *args, **kwargs
        Its arguments.
    backward : callable, optional
        Your own gradient: ``backward(grad_output, *args, **kwargs)``. It returns an entry for each
        of `args`, and may go on with `kwargs`. A shorter result goes to the float arrays if there
        are that many, and otherwise to the first arguments. A float array in `args` that gets
        None, or no entry, must have a slope of 0, unless it is an input for which an opsc operator
        has no gradient. If `function` returns several float arrays, `grad_output` is a tuple.
    eps : float
        The size of the step in each element. Steps 30 and 1,000 times larger and smaller are
        tried before the check fails. Bind your function's own `eps` with `functools.partial`.
    rtol : float
        The tolerance on a slope, relative to the gradient's norm or to the one element.
    atol : float
        How much is tolerated beyond that and the outputs' rounding.

    Returns
    -------
    bool
        True, so that the call can stand in an ``assert``.

    Raises
    ------
    AssertionError
        If a gradient disagrees, is not finite or has the wrong shape. It names the argument and
        its worst element.

    See Also
    --------
    opsc.vjp, opsc.testing.check

    Examples
    --------
    >>> opsc.gradcheck(opsc.diff_iou_rotated_2d, [0, 0, 4, 2, 0.3], [1, 0, 3, 3, -0.2])
    True
    >>> opsc.gradcheck(np.sin, [0.5, 2.0], backward=lambda grad, x: grad * np.cos(x))
    True
    """
    tolerance = Tolerance(number("eps", eps), number("rtol", rtol), number("atol", atol))
    problem = problem_of(function, backward, args, kwargs)
    values, random = problem.values, np.random.default_rng(0)

    def weighted_gradients() -> tuple[list[Array], dict[int, Array]]:
        outputs = problem.outputs(values)
        weights = [np.asarray(random.standard_normal(output.shape)) for output in outputs]
        if not weights:
            raise TypeError("function must return a float array")
        gradients = problem.backward(tuple(weights) if weights[1:] else weights[0], *values)
        return weights, {i: np.asarray(g) for i, g in enumerate(gradients) if g is not None}

    if not problem.outputs(values):  # integers in, integers out
        values[:] = [v.astype(np.float64) if isinstance(v, np.ndarray) else v for v in values]
    # Integers that turn out to have a gradient must be floats before it can be trusted.
    for position in weighted_gradients()[1]:
        values[position] = np.array(values[position], np.float64)
    weights, gradients = weighted_gradients()
    if not gradients:
        raise ValueError("backward must return at least one gradient")
    missing = [i for i in problem.answerable if i not in gradients and is_float_array(values[i])]

    for position in [*gradients, *missing]:
        name, shape = problem.names[position], values[position].shape
        gradient = gradients.get(position, np.zeros(shape))
        if gradient.shape != shape:
            raise AssertionError(f"the gradient of {name} has shape {gradient.shape}, not {shape}")
        if not np.isfinite(gradient).all():
            place = np.argwhere(~np.isfinite(gradient))[0].tolist()
            raise AssertionError(f"the gradient of {name} is not finite at {place}")
        judge = Judge(problem, weights, position, gradient, tolerance)
        if (worst := _worst_wrong_element(judge, random)) is not None:
            _fail(judge, worst, position in missing)
    return True
