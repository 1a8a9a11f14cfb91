"""Runs an operator on HIPS autograd's traced values."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd
import numpy as np
from autograd import extend, tracer

from opsc._core import tangents
from opsc._core.call import Call
from opsc._core.checks import Dtype
from opsc._core.description import Operator

# The primitives ignore their array arguments, which are there for autograd to trace. The Call
# already holds their values. A gradient has the positions of its output and of its input.
_output = extend.primitive(lambda value, call, position, *arrays: value)
_gradient = extend.primitive(lambda value, call, positions, *arrays_and_grad: value)
_FIRST_ARRAY = 3
_STOPPER = "autograd.tracer.getval"


def _outputs(op: Operator, values: list[Any]) -> list[Any]:
    call = Call(op, *map(tracer.getval, values))
    if call.device is not None:
        raise TypeError(f"opsc.autograd takes NumPy arrays, got some on {call.device}")
    arrays = [
        value if tracer.isbox(value) and tangents.has_slope(op, position) else given
        for position, (value, given) in enumerate(zip(values, call.given))
    ]
    return [
        _output(output, call, position, *arrays) if output.dtype.kind == "f" else output
        for position, output in enumerate(call.outputs())
    ]


def _dtype_of(array: Any) -> Dtype:
    return np.asarray(tracer.getval(array)).dtype


def _vjp(function: Callable[[Any], Any], arrays: list[Any]) -> tuple[Any, Any]:
    """The empty sum keeps autograd from warning of a result that does not depend on the arrays."""
    traced = autograd.builtins.list(arrays)
    return autograd.make_vjp(lambda a: function(a) + a[0][:0].sum())(traced)[::-1]


_AUTOGRAD = tangents.Framework(
    numpy=autograd.numpy,
    outputs=_outputs,
    dtype_of=_dtype_of,
    cast=lambda array, dtype: array if _dtype_of(array) == dtype else array.astype(dtype),
    vjp=_vjp,
)


def _positions(argnums: Sequence[int]) -> list[int]:
    return [argnum - _FIRST_ARRAY for argnum in argnums]


def _gradients(
    call: Call, output: int, arrays: Sequence[Any], grad: Any, inputs: Sequence[int]
) -> list[Any]:
    tangents.require_gradients(call.op, output, inputs, _STOPPER)
    value = tracer.getval(grad)
    grads = [value if i == output else None for i in call.op.differentiable_outputs]
    gradients = call.gradients(grads, [i in inputs for i in range(len(arrays))])
    return [_gradient(gradients[i], call, (output, i), *arrays, grad) for i in inputs]


def _output_vjp(argnums: Sequence[int], _: Any, args: Any, __: Any) -> Callable[[Any], list[Any]]:
    _, call, position, *arrays = args
    return lambda grad: _gradients(call, position, arrays, grad, _positions(argnums))


def _output_jvp(argnums: Sequence[int], changes: Sequence[Any], _: Any, args: Any, __: Any) -> Any:
    _, call, position, *arrays = args
    traced = _positions(argnums)
    tangents.require_gradients(call.op, position, traced, _STOPPER)
    return tangents.tangent(_AUTOGRAD, call.op, arrays, dict(zip(traced, changes)))


def _gradient_vjp(argnums: Sequence[int], _: Any, args: Any, __: Any) -> Callable[[Any], list[Any]]:
    _, call, (_, position), *arrays, grad = args
    traced = _positions(argnums)
    inputs = [i for i in traced if i < len(arrays)]

    def vjp(change: Any) -> list[Any]:
        by_grad, by_input = tangents.tangent_and_curvature(
            _AUTOGRAD, call.op, arrays, {position: change}, grad, inputs
        )
        found = by_input | {len(arrays): by_grad}
        return [found[i] if i in found else np.zeros_like(call.given[i]) for i in traced]

    return vjp


def _gradient_jvp(
    argnums: Sequence[int], changes: Sequence[Any], value: Any, args: Any, _: Any
) -> Any:
    _, call, (output, position), *arrays, grad = args
    moving, total = dict(zip(_positions(argnums), changes)), np.zeros_like(tracer.getval(value))
    if len(arrays) in moving:
        total = _gradients(call, output, arrays, moving.pop(len(arrays)), [position])[0]
    if not moving:
        return total
    tangents.require_gradients(call.op, output, moving, _STOPPER)
    _, found = tangents.tangent_and_curvature(_AUTOGRAD, call.op, arrays, moving, grad, [position])
    return total + found.get(position, 0)


extend.defvjp_argnums(_output, _output_vjp)
extend.defjvp_argnums(_output, _output_jvp)
extend.defvjp_argnums(_gradient, _gradient_vjp)
extend.defjvp_argnums(_gradient, _gradient_jvp)


def apply(op: Operator, values: list[Any]) -> Any:
    outputs = _outputs(op, values)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]
