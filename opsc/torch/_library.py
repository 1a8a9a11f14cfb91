"""Runs each operator on tensors, from its description alone.

Compilers and tracers see it as a ``torch.library`` operator. Plain eager calls go around that,
because a round trip through the dispatcher costs several times as much as the rest of the call.
"""

import dataclasses
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils.data import get_worker_info
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from opsc import _opsc
from opsc._operator import FLOAT, Call, Operator, Role, make_plan

_LIBRARY = torch.library.Library("opsc", "DEF")
_OPTION_TYPES = {
    bool: "bool",
    int: "int",
    float: "float",
    tuple[int, ...]: "int[]",
    tuple[float, ...]: "float[]",
}
_DTYPE_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64".split()  # noqa: SIM905
_PLAIN_TYPES = Tensor, torch.nn.Parameter
_transforming = torch._C._are_functorch_transforms_active
_TO_NUMPY = {getattr(torch, name): np.dtype(name) for name in _DTYPE_NAMES}
_TO_TORCH = {numpy: dtype for dtype, numpy in _TO_NUMPY.items()}


class _Exported:
    """Hands a CPU tensor to NumPy. ``Tensor.__dlpack__`` takes three times as long."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return to_dlpack(self.tensor)


def _as_numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    """A view. ``Tensor.numpy`` would leave the caller's tensor unresizable for good."""
    return np.from_dlpack(_Exported(tensor))


def _is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is known to be just the numbers in its memory."""
    if type(tensor) not in _PLAIN_TYPES or tensor.is_neg():
        return False
    try:  # lazy zeros and the wrappers of every transform have no memory
        return tensor.untyped_storage().data_ptr() != 0 or tensor.numel() == 0
    except RuntimeError:
        return False


def _unobserved(tensors: Sequence[Tensor | None]) -> bool:
    """Whether these are ordinary tensors, which no tracer, mode or transform is watching."""
    if (
        torch.compiler.is_compiling()
        or _transforming()
        or torch._C._len_torch_dispatch_stack()
        or torch.jit.is_tracing()
    ):
        return False
    return all(tensor is None or _is_plain(tensor) for tensor in tensors)


def _call(op: Operator, tensors: Sequence[Tensor | None]) -> Call:
    # A data loader's workers set one thread, so that they do not fight over the cores.
    if get_worker_info() is not None:
        _opsc.set_num_threads(torch.get_num_threads())
    return Call(op, *[None if tensor is None else _as_numpy(tensor) for tensor in tensors])


def _as_tensors(arrays: Any) -> Any:
    if isinstance(arrays, np.ndarray):
        return torch.from_numpy(arrays)
    tensors = [torch.from_numpy(array) for array in arrays if array is not None]
    return tuple(tensors) if len(tensors) > 1 else tensors[0]


def _rotated(outputs: Any, first: int) -> Any:
    return (*outputs[first:], *outputs[:first]) if first else outputs


def _refuse(*_: object) -> NoReturn:
    raise NotImplementedError("opsc operators have no second derivative")


def _refuse_forward(*_: object) -> NoReturn:
    raise NotImplementedError("opsc operators have no forward-mode derivative")


def _function(name: str, forward: Callable[..., Any], setup: Any, backward: Any) -> Any:
    """``torch.func`` cannot use a library operator's own gradient, and needs this form of it."""
    methods = {
        "forward": lambda *args: forward(*args),
        "setup_context": setup,
        "backward": backward,
        "jvp": _refuse_forward,
    }
    namespace: dict[str, Any] = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (torch.autograd.Function,), {**namespace, "generate_vmap_rule": True})


class _Registration:
    """``opsc::Name(inputs..., options...)`` and ``opsc::NameBackward(grad, the same)``."""

    def __init__(self, operator: type[Operator]) -> None:
        self.operator, self.count = operator, len(operator.inputs)
        self.options = [field.name for field in dataclasses.fields(operator)]
        # torch.library.opcheck needs the float output first, so the library rotates the outputs.
        self.first = operator.outputs.index(FLOAT) if FLOAT in operator.outputs else 0
        types = typing.get_type_hints(operator)
        arguments = [
            f"Tensor{'?' * (role is Role.OPTIONAL)} {name}"
            for name, role in operator.inputs.items()
        ]
        arguments += [f"{_OPTION_TYPES[types[name]]} {name}" for name in self.options]

        name, self.differentiable = operator.__name__, operator.differentiable()
        self.forward_op = self._define(
            name, arguments, len(operator.outputs), self.forward, self.fake_forward
        )
        if self.differentiable:
            self.backward_op = self._define(
                f"{name}Backward",
                ["Tensor grad", *arguments],
                len(self.differentiable),
                self.backward,
                self.fake_backward,
            )
            self.function = self._differentiate(
                self.forward_op,
                self.save,
                lambda ctx, *grads: self.gradients(grads[0], *ctx.saved_tensors, *ctx.options),
            )
            self.backward_function = self._differentiate(
                self.backward_op, lambda ctx, inputs, output: None, _refuse
            )

    @staticmethod
    def _define(name: str, arguments: list[str], outputs: int, run: Any, fake: Any) -> Any:
        schema = f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * outputs)})"
        torch.library.define(
            f"opsc::{name}", schema, lib=_LIBRARY, tags=[torch.Tag.pt2_compliant_tag]
        )
        torch.library.impl(f"opsc::{name}", "cpu", run, lib=_LIBRARY)
        torch.library.register_fake(f"opsc::{name}", fake, lib=_LIBRARY)
        return getattr(torch.ops.opsc, name).default

    @staticmethod
    def _differentiate(op: Any, setup: Any, backward: Any) -> Any:
        torch.library.register_autograd(op, backward, setup_context=setup, lib=_LIBRARY)
        return _function(op.name().partition("::")[2], op, setup, backward)

    def _bound(self, args: Sequence[Any]) -> Operator:
        return self.operator(*[tuple(o) if type(o) is list else o for o in args[self.count :]])

    def forward(self, *args: Any) -> Any:
        return _rotated(
            _as_tensors(_call(self._bound(args), args[: self.count]).forward()), self.first
        )

    def backward(self, grad: Tensor, *args: Any) -> Any:
        return _as_tensors(_call(self._bound(args), args[: self.count]).backward(_as_numpy(grad)))

    def fake_forward(self, *args: Any) -> Any:
        inputs = [
            None if t is None else (tuple(t.shape), _TO_NUMPY[t.dtype]) for t in args[: self.count]
        ]
        plan = make_plan(self._bound(args), *inputs)
        unknown = (
            None if self.operator.static_shapes else torch.library.get_ctx().new_dynamic_size()
        )
        outputs = [
            args[0].new_empty(
                [unknown if size is None else size for size in shape], dtype=_TO_TORCH[dtype]
            )
            for shape, dtype in zip(plan.shapes, plan.dtypes)
        ]
        return _rotated(tuple(outputs), self.first) if len(outputs) > 1 else outputs[0]

    def fake_backward(self, grad: Tensor, *args: Any) -> Any:
        grads = [
            grad.new_empty(
                args[i].shape, dtype=args[i].dtype if args[i].is_floating_point() else torch.float64
            )
            for i in self.differentiable
        ]
        return tuple(grads) if len(grads) > 1 else grads[0]

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs[: self.count])
        ctx.options = inputs[self.count :]

    def option_values(self, op: Operator) -> list[Any]:
        return [getattr(op, name) for name in self.options]

    def gradients(self, grad: Tensor, *args: Any) -> tuple[Tensor | None, ...]:
        """One entry for each input and option."""
        if not torch.is_grad_enabled() and _unobserved([grad, *args[: self.count]]):
            found = self.backward(grad, *args)
        else:
            found = (self.backward_function.apply if _transforming() else self.backward_op)(
                grad, *args
            )
        by_input = dict(zip(self.differentiable, found if type(found) is tuple else [found]))
        return tuple([by_input.get(i) for i in range(len(args))])


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Operator, *tensors: Tensor) -> Any:
        ctx.op = op
        ctx.save_for_backward(*tensors)
        return _as_tensors(_call(op, tensors).forward())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        registration = REGISTRATIONS[type(ctx.op).__name__]
        args = (*ctx.saved_tensors, *registration.option_values(ctx.op))
        return None, *registration.gradients(grads[registration.first], *args)[: registration.count]


def _concrete(operator: type[Operator]) -> Iterator[type[Operator]]:
    for subclass in operator.__subclasses__():
        if hasattr(subclass, "inputs"):
            yield subclass
        yield from _concrete(subclass)


REGISTRATIONS = {operator.__name__: _Registration(operator) for operator in _concrete(Operator)}


def _prepare(op: Operator, tensors: list[Any]) -> tuple[list[Any], bool]:
    """Checks the tensors, widens what the kernels cannot take, and says if any was bfloat16."""
    prepared, narrow = [], False
    for (name, role), tensor in zip(op.inputs.items(), tensors):
        if tensor is not None or role is not Role.OPTIONAL:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
            if not tensor.is_cpu:
                raise ValueError(f"{name} must be on the CPU, got a tensor on {tensor.device}")
            if tensor.layout is not torch.strided or tensor.is_nested:
                raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
            checked = role is Role.DIFFERENTIABLE and not _transforming()
            if checked and unpack_dual(tensor).tangent is not None:
                _refuse_forward()
            dtype = tensor.dtype
            if dtype is torch.bfloat16 or (
                dtype is torch.float16 and torch.is_autocast_enabled("cpu")
            ):
                tensor, narrow = tensor.float(), not torch.is_autocast_enabled("cpu")
            elif dtype not in _TO_NUMPY:
                raise TypeError(f"{name} must hold real numbers, got {dtype}")
            if tensor.requires_grad and role is not Role.DIFFERENTIABLE:
                tensor = tensor.detach()
        prepared.append(tensor)
    return prepared, narrow


def apply(op: Operator, tensors: list[Any]) -> Any:
    inputs, narrow = _prepare(op, tensors)
    if not _unobserved(inputs):
        registration = REGISTRATIONS[type(op).__name__]
        as_function = registration.differentiable and _transforming()
        run = registration.function.apply if as_function else registration.forward_op
        result = _rotated(run(*inputs, *registration.option_values(op)), -registration.first)
    elif torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs):
        result = _Eager.apply(op, *inputs)  # type: ignore[no-untyped-call]
    else:
        result = _as_tensors(_call(op, inputs).forward())
    if narrow and all(tensors[i].dtype is torch.bfloat16 for i in op.valued()):
        parts = result if isinstance(result, tuple) else (result,)
        parts = tuple(part.bfloat16() if part.is_floating_point() else part for part in parts)
        return parts if len(parts) > 1 else parts[0]
    return result
