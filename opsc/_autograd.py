"""Runs an operator on HIPS autograd's traced values."""

from collections.abc import Callable
from typing import Any, NoReturn

from autograd import extend, tracer

from opsc._core.call import Call
from opsc._core.description import Operator

# The primitives ignore their array arguments, which are there for autograd to trace. The Call
# already holds their values.
_output = extend.primitive(lambda value, call, position, *arrays: value)
_gradient = extend.primitive(lambda value, *dependencies: value)
_FIRST_ARRAY = 3


def _output_vjp(
    argnums: list[int], output: Any, args: tuple[Any, ...], kwargs: object
) -> Callable[[Any], list[Any]]:
    _, call, position, *arrays = args
    traced = [argnum - _FIRST_ARRAY for argnum in argnums]

    def vjp(grad: Any) -> list[Any]:
        value = tracer.getval(grad)
        grads = [value if i == position else None for i in call.op.differentiable_outputs]
        gradients = call.gradients(grads, [i in traced for i in range(len(arrays))])
        return [_gradient(gradients[i], grad, *arrays) for i in traced]

    return vjp


def _refuse(*_: object) -> NoReturn:
    raise NotImplementedError("opsc operators have no second derivative")


extend.defvjp_argnums(_output, _output_vjp)
extend.defvjp_argnums(_gradient, lambda *_: _refuse)


def apply(op: Operator, arrays: list[Any]) -> Any:
    call = Call(op, *map(tracer.getval, arrays))
    traced = [array if spec.grad else None for array, spec in zip(arrays, op.inputs.values())]
    outputs = [
        _output(output, call, position, *traced) if spec.grad else output
        for position, (output, spec) in enumerate(zip(call.outputs(), op.outputs.values()))
    ]
    return tuple(outputs) if len(outputs) > 1 else outputs[0]
