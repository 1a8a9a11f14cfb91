"""Every differentiable operator as a primitive of HIPS autograd, with opsc's signatures.

Examples
--------
>>> import autograd, opsc.autograd
>>> iou = lambda box: opsc.autograd.diff_iou_rotated_2d(box, [0, 0, 4, 4, 0])
>>> autograd.grad(iou)(np.array([0.0, 0, 2, 1, 0])).tolist()
[0.0, 0.0, 0.0625, 0.125, 0.0]
"""

import typing as _t

from opsc import _extras, _operator

_extras.require("autograd", "autograd")

from autograd import extend as _extend  # noqa: E402
from autograd import tracer as _tracer  # noqa: E402

# The primitives ignore their array arguments, which are there for autograd to trace. The Call
# already holds their values.
_result = _extend.primitive(lambda value, call, *arrays: value)
_gradient = _extend.primitive(lambda value, *dependencies: value)


def _result_vjp(
    argnums: list[int], result: _t.Any, args: tuple[_t.Any, ...], kwargs: object
) -> _t.Any:
    _, call, *arrays = args

    def vjp(grad: _t.Any) -> list[_t.Any]:
        gradients = call.backward(_tracer.getval(grad))
        return [_gradient(gradients[argnum - 2], grad, *arrays) for argnum in argnums]

    return vjp


def _refuse(*_: object) -> _t.NoReturn:
    raise NotImplementedError("opsc operators have no second derivative")


_extend.defvjp_argnums(_result, _result_vjp)
_extend.defvjp_argnums(_gradient, lambda *_: _refuse)


def _apply(op: _operator.Operator, arrays: list[_t.Any]) -> _t.Any:
    call = _operator.Call(op, *map(_tracer.getval, arrays))
    traced = [array if i in op.differentiable() else None for i, array in enumerate(arrays)]
    outputs = call.forward()
    if not isinstance(outputs, tuple):
        return _result(outputs, call, *traced)
    return tuple(
        _result(output, call, *traced) if dtype is _operator.FLOAT else output
        for output, dtype in zip(outputs, op.outputs)
    )


__all__ = _operator.adapt_operators(globals(), _apply, lambda operator: operator.differentiable())


def __getattr__(name: str) -> _t.Any:  # tells type checkers that the names are generated
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
