"""What `gradcheck` compares: a function of some values, and the gradients claimed for it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opsc._core.call import Call
from opsc._core.checks import Array, as_array, common_device
from opsc._core.cupy_device import as_device_array
from opsc._core.device import Device, as_given, to_device, to_host
from opsc._core.gradients import unwrap
from opsc._core.messages import clipped
from opsc._core.registry import AnyFunction, Description
from opsc._core.tangents import MissingGradient

_NO_GRADIENTS = (
    "function must be a differentiable opsc operator or be made of opsc.autograd's, unless "
    "backward= gives its gradients"
)


class Problem(NamedTuple):
    names: Sequence[str]
    values: list[Any]
    forward: AnyFunction  # of the values
    backward: Callable[..., Sequence[Any]]  # of grad_output and the values; an entry for each value
    # The float arrays among these claim a slope of 0, if they get no gradient.
    answerable: Sequence[int] = ()

    def outputs(self, values: Sequence[Any]) -> list[Array]:
        outputs = [np.array(part) for part in _parts(self.forward(*values))]
        return [output for output in outputs if is_float_array(output)]


def _parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def is_float_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _downloaded(value: Any) -> Any:
    """The differences are taken on the host, wherever the function runs."""
    if type(value) in (tuple, list) and any(as_device_array(part) is not None for part in value):
        return type(value)(map(_downloaded, value))
    on_gpu = as_device_array(value)
    return value if on_gpu is None else on_gpu.to_host().copy()


def _placed(values: Any, device: Device | None) -> Any:
    """With each array in them as the framework's own."""
    if device is not None and isinstance(values, tuple | list):
        return type(values)(_placed(part, device) for part in values)
    if device is not None and isinstance(values, np.ndarray):
        return as_given(to_device(values, device))
    return values


def _in_float64(name: str, value: object) -> Any:
    if not isinstance(value, (np.ndarray, list)):
        return value
    array = as_array(name, value)
    return array.astype(np.float64) if is_float_array(array) else array


def _of_operator(entry: Description, args: Sequence[Any], kwargs: dict[str, Any]) -> Problem:
    op, arrays, _ = entry.bind(args, kwargs)
    call = Call(op, *arrays)
    values = [*map(to_host, call.inputs)]
    for i in op.differentiable_inputs:
        values[i] = _in_float64("", values[i])

    def forward(*values: Any) -> tuple[Array, ...]:
        outputs = Call(op, *_placed(values, call.device)).outputs()
        return tuple(to_host(outputs[position]) for position in op.differentiable_outputs)

    def backward(*grad_and_values: Any) -> Any:
        grad, *values = _placed(grad_and_values, call.device)
        return _downloaded(Call(op, *values).backward(grad))

    return Problem(list(op.inputs), values, forward, backward)


class _Arguments:
    """A call's positional arguments and then its keywords, as one list of values."""

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.count, self.keywords = len(args), list(kwargs)
        self.names = [*(f"argument {position}" for position in range(len(args))), *kwargs]
        given = zip(self.names, [*args, *kwargs.values()])
        on_gpu = {name: a for name, a in given if as_device_array(a) is not None}
        self.device, self.on_gpu = common_device(on_gpu), [name in on_gpu for name in self.names]
        self.values = [
            *map(_in_float64, self.names, map(_downloaded, args)),
            *map(_downloaded, kwargs.values()),
        ]
        self.floats = [i for i, value in enumerate(self.values) if is_float_array(value)]

    def call(self, function: AnyFunction, values: Sequence[Any], *first: Any) -> Any:
        """With copies, since the caller's code may write to them."""
        own = [
            _placed(
                value.copy() if isinstance(value, np.ndarray) else value,
                self.device if moves else None,
            )
            for value, moves in zip((*first, *values), [True] * len(first) + self.on_gpu)
        ]
        split = len(first) + self.count
        return _downloaded(function(*own[:split], **dict(zip(self.keywords, own[split:]))))


def _without_inputs(entry: Description, backward: AnyFunction) -> AnyFunction:
    """The operator's own backward function, for one that does not take the inputs."""

    def adapted(grad: Any, *args: Any, **kwargs: Any) -> Any:
        named = {**dict(zip(entry.signature.parameters, args)), **kwargs}
        return backward(grad, **{k: v for k, v in named.items() if k not in entry.operator.inputs})

    return adapted


def _of_pair(
    function: AnyFunction, backward: AnyFunction, args: Sequence[Any], kwargs: dict[str, Any]
) -> Problem:
    given = _Arguments(args, kwargs)
    positional = [i for i in given.floats if i < len(args)]
    # Whom the gradients may belong to. The first list that is as long as they are decides.
    owners: list[Sequence[int | None]] = [positional, given.floats]
    answerable: Sequence[int] = range(len(args))

    entry, all_args, _ = unwrap(function, args, kwargs)
    plain = backward.func if isinstance(backward, functools.partial) else backward
    entry = entry or unwrap(getattr(plain, "__wrapped__", plain), (), {})[0]
    if entry is not None:
        names = list(entry.signature.parameters)[len(all_args) - len(args) : len(all_args)]
        places = {name: i for i, name in enumerate([*names, *kwargs])}
        inputs = [places.get(name) for name, spec in entry.operator.inputs.items() if spec.grad]
        answerable = [i for i in inputs if i is not None and given.values[i] is not None]
        owners = [inputs, answerable, *owners]
        if plain is entry.backward and hasattr(entry.operator, "stand_ins"):
            backward = _without_inputs(entry, backward)

    def gradients(grad: Any, *values: Any) -> list[Any]:
        returned = given.call(backward, values, grad)
        returned = returned if isinstance(returned, (tuple, list)) else [returned]
        order = next((own for own in owners if len(own) == len(returned)), range(len(values)))
        if len(returned) > len(order):
            raise ValueError(f"backward gave {len(returned)} gradients for {len(values)} arguments")
        by_position = dict(zip(order, returned))
        return [by_position.get(position) for position in range(len(values))]

    def forward(*values: Any) -> Any:
        result = given.call(function, values)
        if entry is not None and plain is entry.backward and isinstance(result, tuple):
            return tuple(result[i] for i in entry.operator.differentiable_outputs)
        return result

    return Problem(given.names, given.values, forward, gradients, answerable)


def _of_traced(function: AnyFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> Problem:
    """HIPS autograd gives the gradients, by every float array."""
    import autograd
    from autograd import tracer

    given = _Arguments(args, kwargs)

    def gradients(grad: Any, *values: Any) -> list[Any]:
        def weighted(*traced: Any) -> Any:
            result = given.call(function, traced)
            floats = [p for p in _parts(result) if is_float_array(np.array(tracer.getval(p)))]
            return sum(autograd.numpy.sum(w * part) for w, part in zip(_parts(grad), floats))

        results: list[Any] = [None] * len(values)
        for i in [i for i, value in enumerate(values) if is_float_array(value)]:
            try:
                results[i] = autograd.grad(weighted, i)(*values)
            except MissingGradient as error:
                if i < given.count:
                    advice = "To leave a constant array out, pass it by keyword"
                    raise TypeError(
                        f"{given.names[i]} cannot be checked: {error}. {advice}."
                    ) from error
            except (TypeError, NotImplementedError) as error:
                raise TypeError(f"{_NO_GRADIENTS}: {clipped(error)}") from error
        return results

    return Problem(given.names, given.values, lambda *v: given.call(function, v), gradients)


def problem_of(
    function: AnyFunction, backward: AnyFunction | None, args: Sequence[Any], kwargs: dict[str, Any]
) -> Problem:
    if backward is not None:
        return _of_pair(function, backward, args, kwargs)
    entry, all_args, all_kwargs = unwrap(function, args, kwargs)
    if entry is not None:
        return _of_operator(entry, all_args, all_kwargs)
    if "opsc.autograd" in sys.modules and callable(function):
        return _of_traced(function, args, kwargs)
    raise TypeError(_NO_GRADIENTS)
