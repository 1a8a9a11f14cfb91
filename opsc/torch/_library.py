"""Each operator in ``torch.library``, where compilers, tracers and transforms can see it.

    opsc::NAME(inputs..., options...) -> (outputs..., state)
    opsc::NAME_backward(grads..., state?, bool[] needed, inputs..., options...) -> gradients

Outputs that have gradients come first, which ``torch.library.opcheck`` needs. There is a state
only if the operator saves arrays. A gradient that is not needed is an empty tensor.
"""

import dataclasses
import typing
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from opsc._core.description import Operator, Unknown, make_plan
from opsc._core.registry import all_descriptions
from opsc._core.state import pack_state, restore_state, state_size
from opsc.torch._tensors import (
    TO_NUMPY,
    TO_TORCH,
    Tensors,
    as_array,
    as_tensor,
    call_on,
    check_memory,
    refuse_forward_mode,
    refuse_tangents,
)
from opsc.torch._versions import COMPILES, never_traced

LIBRARY = torch.library.Library("opsc", "DEF")
_OPTION_TYPES = {
    bool: "bool",
    int: "int",
    float: "float",
    tuple[int, ...]: "int[]",
    tuple[float, ...]: "float[]",
}


def unless_single(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def _run_below_autograd(overload: Any, args: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload(*args)


def _define(name: str, arguments: list[str], results: int, run: Any, fake: Any) -> Any:
    schema = f"{name}({', '.join(arguments)}) -> ({', '.join(['Tensor'] * results)})"
    LIBRARY.define(schema, **({"tags": [torch.Tag.pt2_compliant_tag]} if COMPILES else {}))
    LIBRARY.impl(name, never_traced(run), "CPU")
    if COMPILES:
        torch.library.register_fake(f"opsc::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.opsc, name).default


def _add_autograd(
    overload: Any, recorded: Callable[..., Any], with_tangents: Sequence[int]
) -> None:
    """``torch.library.register_autograd`` would let a forward-mode tangent pass unseen."""

    def kernel(*args: Any) -> Any:
        refuse_tangents([args[position] for position in with_tangents])
        if torch.is_grad_enabled() and any(isinstance(a, Tensor) and a.requires_grad for a in args):
            return recorded(*args)
        return _run_below_autograd(overload, args)

    LIBRARY.impl(overload, never_traced(kernel), "Autograd")


class Registration:
    """The library operators of one description."""

    def __init__(self, operator: type[Operator]) -> None:
        self.operator, self.count = operator, len(operator.inputs)
        self.options = [field.name for field in dataclasses.fields(operator)]
        graded = operator.differentiable_outputs
        self.order = [*graded, *[i for i in range(len(operator.outputs)) if i not in graded]]
        types = typing.get_type_hints(operator)
        arguments = [f"Tensor{'?' * s.optional} {name}" for name, s in operator.inputs.items()]
        arguments += [f"{_OPTION_TYPES[types[name]]} {name}" for name in self.options]

        results = len(operator.outputs) + bool(operator.saved)
        self.forward_op = _define(operator.name, arguments, results, self._run, self._fake)
        _add_autograd(
            self.forward_op,
            lambda *args: _Forward.apply(self.bound(args), *args[: self.count]),
            operator.differentiable_inputs,
        )
        if not graded:
            return
        leading = [f"Tensor? grad_{list(operator.outputs)[position]}" for position in graded]
        self.backward_op = _define(
            f"{operator.name}_backward",
            [*leading, "Tensor? state", "bool[] needed", *arguments],
            len(operator.differentiable_inputs),
            self._run_backward,
            self._fake_backward,
        )
        _add_autograd(self.backward_op, self._record_backward, range(len(graded)))

    def bound(self, args: Sequence[Any]) -> Operator:
        """The operator for these inputs and options."""
        return self.operator(*[tuple(o) if isinstance(o, list) else o for o in args[self.count :]])

    def option_values(self, op: Operator) -> list[Any]:
        return [getattr(op, name) for name in self.options]

    def _split(self, args: Sequence[Any]) -> tuple[Tensors, Any, Sequence[bool], Operator, Tensors]:
        """The backward operator's gradients, state, flags, operator and inputs."""
        count = len(self.operator.differentiable_outputs)
        state, needed, *rest = args[count:]
        return args[:count], state, needed, self.bound(rest), rest[: self.count]

    def _run(self, *args: Any) -> Any:
        check_memory(list(self.operator.inputs), args)
        call = call_on(self.bound(args), args[: self.count])
        outputs = call.outputs()
        state = [pack_state(call)] if self.operator.saved else []
        return unless_single([*map(as_tensor, [outputs[i] for i in self.order] + state)])

    def _run_backward(self, *args: Any) -> Any:
        grads, state, needed, op, inputs = self._split(args)
        check_memory([*op.inputs, "state", *["grad"] * len(grads)], [*inputs, state, *grads])
        call = call_on(op, inputs)
        if state is not None:
            restore_state(call, as_array(state))
        gradients = call.gradients([*map(as_array, grads)], needed)
        wanted = [gradients[position] for position in op.differentiable_inputs]
        return unless_single([torch.empty(0) if g is None else as_tensor(g) for g in wanted])

    def _fake(self, *args: Any) -> Any:
        op, inputs = self.bound(args), args[: self.count]
        plan = make_plan(
            op, *[t if t is None else (tuple(t.shape), TO_NUMPY[t.dtype]) for t in inputs]
        )
        symbols: dict[str, Any] = {}

        def symbolic(size: Any) -> Any:
            if isinstance(size, Unknown) and size.name not in symbols:
                symbols[size.name] = torch.library.get_ctx().new_dynamic_size()
            return symbols[size.name] if isinstance(size, Unknown) else size

        results = [
            args[0].new_empty([*map(symbolic, plan.shapes[i])], dtype=TO_TORCH[plan.dtypes[i]])
            for i in self.order
        ]
        if op.saved:
            results.append(args[0].new_empty(state_size(op, plan), dtype=torch.int32))
        return unless_single(results)

    def _fake_backward(self, *args: Any) -> Any:
        _, _, needed, op, inputs = self._split(args)

        def gradient(position: int) -> Tensor:
            given = inputs[position]
            if given is None or not needed[position]:
                return torch.empty(0)
            dtype = given.dtype if given.is_floating_point() else torch.float64
            return given.new_empty(given.shape, dtype=dtype)

        return unless_single([gradient(position) for position in op.differentiable_inputs])

    def _record_backward(self, *args: Any) -> Any:
        grads, state, needed, op, inputs = self._split(args)
        return _Backward.apply(_Request(op, tuple(needed)), *grads, state, *inputs)


REGISTRATIONS = {
    operator.name: Registration(operator)
    for description in all_descriptions()
    for operator in description.operators
}


def is_transforming() -> bool:
    """``torch.func`` cannot use an operator's own gradient, and needs to meet the Function."""
    return torch._C._are_functorch_transforms_active()


def outputs(op: Operator, inputs: Tensors) -> list[Tensor]:
    registration = REGISTRATIONS[op.name]
    if op.differentiable_inputs and is_transforming():
        results = _as_tuple(_Forward.apply(op, *inputs))
    else:
        results = _as_tuple(registration.forward_op(*inputs, *registration.option_values(op)))
    return [results[registration.order.index(i)] for i in range(len(op.outputs))]


def gradients(
    op: Operator, grads: Tensors, state: Tensor | None, needed: Sequence[bool], inputs: Tensors
) -> list[Tensor | None]:
    """An entry for each input."""
    registration = REGISTRATIONS[op.name]
    if is_transforming():
        results = _Backward.apply(_Request(op, tuple(needed)), *grads, state, *inputs)
    else:
        options = registration.option_values(op)
        results = registration.backward_op(*grads, state, needed, *inputs, *options)
    by_position = dict(zip(op.differentiable_inputs, _as_tuple(results)))
    return [by_position.get(i) if wanted else None for i, wanted in enumerate(needed)]


class _Forward(torch.autograd.Function):
    generate_vmap_rule = True
    jvp: Any = staticmethod(refuse_forward_mode)

    @staticmethod
    def forward(op: Operator, *inputs: Tensor) -> Any:
        registration = REGISTRATIONS[op.name]
        args = [*inputs, *registration.option_values(op)]
        return _run_below_autograd(registration.forward_op, args)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        op, results = inputs[0], _as_tuple(output)
        ctx.op = op
        ctx.mark_non_differentiable(*results[len(op.differentiable_outputs) :])
        saved = results[-1] if op.saved else None, *inputs[1:]
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)  # without it, vmap trips before jvp can refuse

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        state, *inputs = ctx.saved_tensors
        given = grads[: len(ctx.op.differentiable_outputs)]
        return None, *gradients(ctx.op, given, state, ctx.needs_input_grad[1:], inputs)


@dataclasses.dataclass(frozen=True)
class _Request:
    """Not a tuple, which ``torch.func`` would take apart."""

    op: Operator
    needed: tuple[bool, ...]


class _Backward(torch.autograd.Function):
    generate_vmap_rule = True
    jvp: Any = staticmethod(refuse_forward_mode)

    @staticmethod
    def forward(request: _Request, *tensors: Tensor) -> Any:
        registration = REGISTRATIONS[request.op.name]
        leading, inputs = tensors[: -registration.count], tensors[-registration.count :]
        args = [*leading, request.needed, *inputs, *registration.option_values(request.op)]
        return _run_below_autograd(registration.backward_op, args)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise NotImplementedError("opsc operators have no second derivative")
