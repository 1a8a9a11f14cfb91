"""Gradients of any differentiable operator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from opsc._core.call import Call
from opsc._core.checks import choice
from opsc._core.messages import shown
from opsc._core.registry import DESCRIPTIONS, Description


class Pullback:
    """What `vjp` returns: the backward pass of one call."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __call__(
        self, grad_output: Any, *, wrt: str | Sequence[str] | None = None
    ) -> tuple[Any, ...]:
        if wrt is None:
            return self._call.backward(grad_output)
        inputs = self._call.op.inputs
        allowed = {name: name for name, spec in inputs.items() if spec.grad}
        names = [choice("wrt", n, allowed) for n in ([wrt] if isinstance(wrt, str) else wrt)]
        return self._call.backward(grad_output, [name in names for name in inputs])


def unwrap(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Description | None, Sequence[Any], dict[str, Any]]:
    """The differentiable operator that this call comes to, if any, with all its arguments."""
    while isinstance(function, functools.partial):
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        function = function.func
    entry = DESCRIPTIONS.get(getattr(function, "__name__", ""))
    known = entry is not None and entry.function is function and entry.backward is not None
    return entry if known else None, args, kwargs


def vjp(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
    """Run an operator, and return its result with a function that gives its gradients.

    Parameters
    ----------
    function : callable
        A differentiable opsc operator, or a `functools.partial` of one.
    *args, **kwargs
        Its arguments. The arrays are not copied: change them only after the last pullback.

    Returns
    -------
    output : ndarray or tuple
        What ``function(*args, **kwargs)`` returns.
    pullback : callable
        ``pullback(grad_output, *, wrt=None)`` takes the gradient of the float output, or a scalar
        for all its elements. It returns a tuple with an entry for each of the operator's array
        arguments, None where there is no gradient. `wrt` names the arguments whose gradients are
        wanted, and saves the time of the others. It reuses what the forward pass found, and can be
        called many times.

    See Also
    --------
    opsc.gradcheck

    Examples
    --------
    >>> iou, pullback = opsc.vjp(opsc.diff_iou_rotated_2d, [0, 0, 2, 2, 0], [1, 0, 2, 2, 0])
    >>> grad1, grad2 = pullback(1.0)
    >>> print(iou.round(3), grad1[0].round(3), pullback(1.0, wrt="box1")[1])
    0.333 0.444 None
    """
    entry, given, named = unwrap(function, args, kwargs)
    if entry is None:
        name = (
            f"{function.__module__}.{function.__name__}"
            if inspect.isfunction(function)
            else shown(function)
        )
        raise TypeError(f"function must be a differentiable opsc operator for NumPy, got {name}")
    op, arrays, out = entry.bind(given, named)
    call = Call(op, *arrays)
    return call.forward(out), Pullback(call)
