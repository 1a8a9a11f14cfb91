"""Compares a candidate's results and gradients with the reference's."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opsc._core.checks import Array
from opsc._core.messages import clipped
from opsc._core.registry import Description
from opsc.testing import _cases
from opsc.testing._cases.case import Case
from opsc.testing._reference import description_of, reference

# By a float's size in bytes. An element may be off by this share of itself, plus a tenth of that
# share of the array's largest, since its terms may cancel.
_TOLERANCES = {2: 1e-2, 4: 2e-4, 8: 1e-8}
_LEAST_SIZE = 1e-3  # that an array counts as having, so that rounding passes for a true 0


def _parts(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple) else (result,)


def _compare(label: str, got: Any, wanted: Array, least_bytes: int) -> None:
    if got is None:
        raise AssertionError(f"{label} is missing")
    try:
        array = np.asarray(got)
    except (TypeError, ValueError, RuntimeError) as error:
        raise AssertionError(f"{label} is not an array: {clipped(error)}") from error
    if array.dtype.kind not in "biuf":
        raise AssertionError(f"{label} must hold real numbers, got {array.dtype}")
    if array.shape != wanted.shape:
        raise AssertionError(f"{label} has shape {array.shape}, but should have {wanted.shape}")

    allowed: Any = 0
    if wanted.dtype.kind == "f":
        tolerance = _TOLERANCES[min(array.itemsize if array.dtype.kind == "f" else 8, least_bytes)]
        sizes = np.where(np.isfinite(wanted), abs(wanted), 0)
        allowed = tolerance * (sizes + sizes.max(initial=_LEAST_SIZE) / 10)
    with np.errstate(invalid="ignore"):
        excess = abs(array.astype(np.float64) - wanted) - allowed
    is_equal = (array == wanted) | (np.isnan(array) & np.isnan(wanted))
    excess = np.where(is_equal, 0, np.where(np.isnan(excess), np.inf, excess))
    if wrong := np.count_nonzero(excess > 0):
        worst = np.unravel_index(excess.argmax(), excess.shape)
        raise AssertionError(
            f"{label} is {array[worst].item()!r} at {[int(i) for i in worst]}, but should be "
            f"{wanted[worst].item()!r}. {wrong} of {wanted.size} elements differ."
        )


def _check_call(
    case: Case,
    function: Callable[..., Any],
    arguments: tuple[Sequence[Any], dict[str, Any]],
    expected: Sequence[Array | None],
    labels: Sequence[str],
) -> None:
    prefix, (args, kwargs) = f"case {case.name!r}: ", copy.deepcopy(arguments)
    given = [a for a in (*case.args, *case.kwargs.values()) if isinstance(a, np.ndarray)]
    least_bytes = min([a.itemsize for a in given if a.dtype.kind == "f"] + [8])
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        cause = f"{type(error).__name__}: {clipped(error)}"
        raise AssertionError(f"{prefix}computing {labels[0]} raised {cause}") from error
    is_several = len(expected) > 1 and isinstance(result, list)
    results = tuple(result) if is_several else _parts(result)
    if len(results) > len(expected):
        raise AssertionError(f"{prefix}got {len(results)} arrays for {' and '.join(labels)}")
    for position, (label, wanted) in enumerate(zip(labels, expected, strict=True)):
        if wanted is not None:
            got = results[position] if position < len(results) else None
            _compare(prefix + label, got, wanted, least_bytes)


def _check_gradients(
    entry: Description, backward: Callable[..., Any], case: Case, outputs: Sequence[Array]
) -> None:
    assert entry.backward
    random, operator = np.random.default_rng(0), entry.operator
    grads = tuple(
        np.asarray(random.standard_normal(outputs[i].shape), np.float16).astype(np.float64)
        for i in operator.differentiable_outputs
    )
    taken = inspect.signature(entry.backward).parameters
    args = [value for name, value in zip(entry.signature.parameters, case.args) if name in taken]
    kwargs = {name: value for name, value in case.kwargs.items() if name in taken}
    args.insert(0, grads if len(grads) > 1 else grads[0])
    expected = _parts(reference(entry.backward)(*args, **kwargs))
    names = [list(operator.inputs)[i] for i in operator.differentiable_inputs]
    _check_call(case, backward, (args, kwargs), expected, [f"the gradient of {n}" for n in names])


def check(
    candidate: Callable[..., Any],
    operator: Callable[..., Any],
    *,
    backward: Callable[..., Any] | None = None,
    cases: Iterable[Case] | None = None,
) -> None:
    """Compare your implementation of an operator with its reference.

    Floats may differ by 1e-8 of their size, by 2e-4 if they or the case's are float32, and by 1e-2
    in float16. Integers and booleans must have equal values, in any dtype.

    Parameters
    ----------
    candidate : callable
        It is called as the operator is, with copies of a case's arguments.
    operator : callable
        An opsc operator.
    backward : callable, optional
        Your gradient. It is called as the operator's ``NAME_backward`` is, and returns the same. It
        is left out on a case whose `kinked` is true, where there is no one right slope.
    cases : iterable, optional
        Each has a `name`, `args` and `kwargs`. By default they are ``cases(operator)``.

    Raises
    ------
    AssertionError
        For a wrong value or shape, a missing result, or an exception. It names the case, the result
        or gradient, the worst element and both values.

    See Also
    --------
    opsc.testing.cases, opsc.testing.reference, opsc.gradcheck

    Examples
    --------
    >>> opsc.testing.check(opsc.roi_align, opsc.roi_align, backward=opsc.roi_align_backward)
    """
    __tracebackhide__ = True
    entry = description_of(operator)
    if operator is not entry.function:
        raise TypeError(f"operator must be opsc.{entry.name}; pass your gradient as backward=")
    if backward is not None and entry.backward is None:
        raise TypeError(f"backward must be None, as opsc.{entry.name} has no gradient")
    chosen = _cases.cases(operator) if cases is None else list(cases)
    if not chosen:
        raise ValueError("cases must not be empty")
    for case in chosen:
        outputs = _parts(reference(operator)(*case.args, **case.kwargs))
        names = list(entry.bind(case.args, case.kwargs)[0].outputs)
        labels = [f"the result {name}" for name in names] if names[1:] else ["the result"]
        _check_call(case, candidate, (case.args, case.kwargs), outputs, labels)
        if backward is not None and not getattr(case, "kinked", False):
            _check_gradients(entry, backward, case, outputs)
