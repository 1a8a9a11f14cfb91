"""Compares a candidate's results and gradients with the reference's."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opsc._core.checks import Array, choice, number
from opsc._core.messages import clipped, shown
from opsc._core.registry import Description
from opsc.testing import _cases, _ties
from opsc.testing._cases.case import Case
from opsc.testing._compare import TOLERANCES, allowed_error, difference
from opsc.testing._frameworks import NumPy, framework_of, read
from opsc.testing._reference import description_of, reference

Function = Callable[..., Any]


def _parts(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple) else (result,)


@dataclass(frozen=True)
class _Settings:
    entry: Description
    candidate: Function
    backward: Function | None
    wrt: Sequence[str]
    framework: NumPy
    tolerance: float | None
    allows_any_tie: bool


class _Trial:
    """One case."""

    def __init__(self, settings: _Settings, case: Case) -> None:
        self.settings, self.case, self.entry = settings, case, settings.entry
        named = self.entry.signature.bind(*case.args, **case.kwargs).arguments
        self.arrays = {
            name: settings.framework.rounded(np.asarray(value))
            for name, value in named.items()
            if name in self.entry.operator.inputs and value is not None
        }
        self.arguments = named | self.arrays
        self.dtypes = {settings.framework.dtype, *(a.dtype.name for a in self.arrays.values())}
        self.sums_infinities = any(np.isinf(array).any() for array in self.arrays.values())

    def fail(self, message: str) -> AssertionError:
        return AssertionError(f"case {self.case.name!r}: {message}")

    def fresh_arguments(self) -> dict[str, Any]:
        options = {k: v for k, v in self.arguments.items() if k not in self.arrays}
        copies = {name: self.settings.framework.given(a) for name, a in self.arrays.items()}
        return self.arguments | copy.deepcopy(options) | copies

    def call(self, label: str, function: Function, *first: Any, **named: Any) -> Any:
        """What the case gave by position goes by position."""
        positional = list(self.arguments)[: len(self.case.args)]
        args = [named.pop(name) for name in positional if name in named]
        try:
            return function(*first, *args, **named)
        except Exception as error:
            cause = f"{type(error).__name__}: {clipped(error)}"
            raise self.fail(f"computing {label} raised {cause}") from error

    def spread(self, result: Any, labels: Sequence[str]) -> Sequence[Any]:
        """One value for each label."""
        results = result if len(labels) > 1 and isinstance(result, list) else _parts(result)
        if len(results) > len(labels):
            raise self.fail(f"got {len(results)} arrays for {' and '.join(labels)}")
        return [*results, *[None] * (len(labels) - len(results))]

    def read(self, label: str, value: Any, is_gradient: bool = False) -> tuple[Array, float]:
        """Its values, and their tolerance."""
        if value is None:
            raise self.fail(f"{label} is missing")
        try:
            array, dtype = read(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self.fail(f"{label} is not an array: {clipped(error)}") from error
        if array.dtype.kind not in "biuf":
            raise self.fail(f"{label} must hold real numbers, got {array.dtype}")
        coarsest = next(name for name in TOLERANCES if name in {dtype, *self.dtypes, "float64"})
        tolerance = TOLERANCES[coarsest]
        if coarsest == "float32" and (own := getattr(self.case, "float32_tolerance", None)):
            tolerance = max(own, tolerance) if is_gradient else own
        return array, self.settings.tolerance or tolerance

    def compare(self, label: str, found: Array, tolerance: float, wanted: Array) -> None:
        __tracebackhide__ = True
        is_float = wanted.dtype.kind == "f"
        if is_float and self.sums_infinities and found.shape == wanted.shape:
            # The order of such a sum decides whether it is NaN.
            wanted = np.where(np.isfinite(found) | np.isfinite(wanted), wanted, found)
        allowed = allowed_error(wanted, tolerance) if is_float else 0
        if message := difference(found, wanted, allowed):
            raise self.fail(f"{label} {message}")

    def run(self) -> None:
        __tracebackhide__ = True
        settings, outputs = self.settings, _parts(reference(self.entry.function)(**self.arguments))
        is_unsettled = getattr(self.case, "kinked", False) or (
            settings.allows_any_tie and getattr(self.case, "tied", False)
        )
        wrt = [] if is_unsettled else [name for name in settings.wrt if name in self.arrays]
        given = self.fresh_arguments()
        leaves = [] if settings.backward else [given[name].requires_grad_() for name in wrt]

        names = list(self.entry.bind([], self.arguments)[0].outputs)
        labels = [f"the result {name}" for name in names] if names[1:] else ["the result"]
        results = self.spread(self.call(labels[0], settings.candidate, **given), labels)
        found = [self.read(label, result) for label, result in zip(labels, results)]
        wanted = self.with_its_ties(found, outputs) if settings.allows_any_tie else outputs
        for label, pair, array in zip(labels, found, wanted, strict=True):
            self.compare(label, *pair, array)
        if wrt and (wanted is outputs or all(map(np.array_equal, wanted, outputs))):
            self.check_gradients(wrt, outputs, results, leaves)

    def with_its_ties(self, found: Sequence[tuple[Array, float]], outputs: Sequence[Array]) -> Any:
        rule, (arrays, tolerances) = _ties.RULES.get(self.entry.name), zip(*found)
        if rule is None or [a.ndim for a in arrays] != [a.ndim for a in outputs]:
            return outputs
        with np.errstate(all="ignore"):
            return rule(self.arguments, arrays, outputs, max(tolerances))

    def check_gradients(
        self, wrt: Sequence[str], outputs: Sequence[Array], results: Sequence[Any], leaves: Any
    ) -> None:
        __tracebackhide__ = True
        assert self.entry.backward
        operator, framework = self.entry.operator, self.settings.framework
        random, positions = np.random.default_rng(0), operator.differentiable_outputs
        draws = [np.float16(random.standard_normal(outputs[i].shape)) for i in positions]
        grads = [framework.rounded(np.asarray(draw, np.float64)) for draw in draws]
        copies = [framework.given(grad) for grad in grads]
        taken = inspect.signature(self.entry.backward).parameters

        def run(function: Callable[..., Any], upstream: list[Any], named: dict[str, Any]) -> Any:
            chosen = {name: value for name, value in named.items() if name in taken}
            return function(tuple(upstream) if upstream[1:] else upstream[0], **chosen)

        names = [list(operator.inputs)[i] for i in operator.differentiable_inputs]
        labels = {name: f"the gradient of {name}" for name in names}
        exact = run(reference(self.entry.backward), grads, self.arguments)
        wanted = dict(zip(names, _parts(exact)))
        if self.settings.backward:
            own = functools.partial(self.call, labels[wrt[0]], self.settings.backward)
            result = run(own, copies, self.fresh_arguments())
            found = dict(zip(names, self.spread(result, list(labels.values()))))
        else:
            live = [results[i] for i in positions]
            result = self.call(labels[wrt[0]], framework.gradients, live, leaves, copies)
            found = dict(zip(wrt, result))
        for name in wrt:
            if found[name] is None and leaves:
                if wanted[name].any():
                    raise self.fail(f"{labels[name]} is missing. If it has none, say so with wrt=")
            else:
                pair = self.read(labels[name], found[name], is_gradient=True)
                self.compare(labels[name], *pair, wanted[name])


def _gradients_to_check(entry: Description, wrt: Any, can_compute: bool) -> Sequence[str]:
    names = [list(entry.operator.inputs)[i] for i in entry.operator.differentiable_inputs]
    if wrt is None:
        return names if can_compute else []
    chosen = [wrt] if isinstance(wrt, str) else list(wrt)
    if not set(chosen) <= set(names):
        raise ValueError(f"wrt must name arguments with a gradient, {names}, got {shown(wrt)}")
    if chosen and not can_compute:
        raise TypeError("wrt needs backward=, or framework='torch' for its autograd")
    return chosen


def check(
    candidate: Callable[..., Any],
    operator: Callable[..., Any],
    *,
    backward: Callable[..., Any] | None = None,
    cases: Iterable[Case] | None = None,
    framework: Literal["numpy", "torch", "cupy"] = "numpy",
    device: Any = None,
    dtype: Any = None,
    wrt: str | Iterable[str] | None = None,
    tolerance: float | None = None,
    ties: Literal["documented", "any"] = "documented",
) -> None:
    """Compare your implementation of an operator with its reference.

    Integers and booleans must have equal values, in any dtype. A float may differ by `tolerance` of
    itself, plus a tenth of that share of its array's largest.

    Parameters
    ----------
    candidate : callable
        It is called as the operator is, with copies of a case's arguments. It may return the arrays
        of NumPy, PyTorch or CuPy.
    operator : callable
        An opsc operator.
    backward : callable, optional
        Your gradient. It is called as the operator's ``NAME_backward`` is, and returns the same.
        Without it, PyTorch's gradients come from autograd, and the others' are not checked.
    cases : iterable, optional
        Each has a `name`, `args` and `kwargs`. By default they are ``cases(operator)``. Gradients
        are left out on a case whose `kinked` is true, where there is no one right slope.
    framework : {"numpy", "torch", "cupy"}
        Whose arrays your functions get. Triton's kernels take PyTorch's.
    device : optional
        A device of PyTorch, such as ``"cuda"``, or CuPy's number of one.
    dtype : optional
        Of the floats, by name or as the framework's own: float64, float32, float16, or in PyTorch
        bfloat16. The reference gets the same rounded values. By default it is the case's.
    wrt : str or sequence of str, optional
        The arguments whose gradients to check. By default it is all that have one.
    tolerance : float, optional
        By default it follows the coarsest dtype of the inputs and the result: 1e-8 for float64,
        2e-4 for float32, 1e-2 for float16 and 5e-2 for bfloat16.
    ties : {"documented", "any"}
        With "any", equal scores and distances may come in any order. Gradients that depend on the
        order of ties, as those of equal maxima do, are then left out.

    Raises
    ------
    AssertionError
        For a wrong value or shape, a missing result, or an exception. It names the case, the result
        or gradient, the worst element with both values, and the slice that holds all wrong ones.

    See Also
    --------
    opsc.testing.cases, opsc.testing.reference, opsc.gradcheck

    Examples
    --------
    >>> opsc.testing.check(opsc.carafe, opsc.carafe, backward=opsc.carafe_backward, dtype="float32")
    """
    __tracebackhide__ = True
    entry, library = description_of(operator), framework_of(framework, device, dtype)
    if operator is not entry.function:
        raise TypeError(f"operator must be opsc.{entry.name}; pass your gradient as backward=")
    if backward is not None and entry.backward is None:
        raise TypeError(f"backward must be None, as opsc.{entry.name} has no gradient")
    if tolerance is not None and not number("tolerance", tolerance) > 0:
        raise ValueError(f"tolerance must be above 0, got {shown(tolerance)}")
    settings = _Settings(
        entry,
        candidate,
        backward,
        _gradients_to_check(entry, wrt, backward is not None or library.has_autograd),
        library,
        tolerance,
        choice("ties", ties, {"documented": False, "any": True}),
    )
    chosen = _cases.cases(operator) if cases is None else list(cases)
    if not chosen:
        raise ValueError("cases must not be empty")
    with library.current():
        for case in chosen:
            _Trial(settings, case).run()
