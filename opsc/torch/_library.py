"""Each operator in ``torch.library``, where compilers, tracers and transforms can see it.

    opsc::NAME(inputs..., options...) -> (outputs..., state)
    opsc::NAME_backward(grads..., state?, bool[] needed, inputs..., options...) -> gradients

Outputs that have gradients come first, which ``torch.library.opcheck`` needs. There is a state
only if the operator saves arrays. A gradient that is not needed is an empty tensor.
"""

import contextlib
import dataclasses
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from opsc._core import tangents
from opsc._core.description import Operator, Plan, Unknown, make_plan
from opsc._core.registry import all_descriptions
from opsc._core.state import Operands, pack_state, restore_state, state_size
from opsc.torch._device import TO_NUMPY, TO_TORCH
from opsc.torch._tensors import (
    Tensors,
    as_array,
    as_tensor,
    call_on,
    check_memory,
    has_tangent,
    without_values,
)
from opsc.torch._versions import BATCHES, COMPILES, WAITS, never_traced

LIBRARY = torch.library.Library("opsc", "DEF")
_OPTION_TYPES = {
    bool: "bool",
    int: "int",
    float: "float",
    tuple[int, ...]: "int[]",
    tuple[float, ...]: "float[]",
}
# Stored graphs name the plain forms with other schemas, which _stored.py serves.
_RENAMED = {
    "contour_expand": "contour_expand_2",
    "dynamic_scatter": "dynamic_scatter_2",
    "masked_conv2d": "masked_conv2d_2",
    "riroi_align_rotated": "riroi_align_rotated_2",
    "rotated_feature_align": "rotated_feature_align_2",
    "sparse_max_pool": "sparse_max_pool_2",
    "sigmoid_focal_loss_backward": "sigmoid_focal_loss_gradients",
    "softmax_focal_loss_backward": "softmax_focal_loss_gradients",
    "three_interpolate_backward": "three_interpolate_gradients",
}


def unless_single(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def _no_gradient(inputs: Sequence[Any]) -> Tensor:
    return torch.empty(0, device=inputs[0].device)


def _run_below_autograd(overload: Any, args: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload(*args)


def _item_by_item(function: Any, batch: Any, axes: Sequence[Any], *args: Any) -> tuple[Any, int]:
    """The rule for ``torch.vmap``."""

    def item(index: int) -> list[Any]:
        return [a.select(axis, index) if type(axis) is int else a for a, axis in zip(args, axes)]

    if batch.batch_size == 0:
        raise ValueError("opsc operators cannot be mapped over an empty batch")
    items = [function(*item(index)) for index in range(batch.batch_size)]
    return unless_single([torch.stack(parts) for parts in zip(*map(_as_tuple, items))]), 0


def _define(name: str, arguments: list[str], results: int, run: Any, fake: Any, waits: bool) -> Any:
    schema = f"{name}({', '.join(arguments)}) -> ({', '.join(['Tensor'] * results)})"
    tags = {"tags": [torch.Tag.pt2_compliant_tag, *WAITS * waits]} if COMPILES else {}
    LIBRARY.define(schema, **tags)
    for device in ("CPU", "CUDA"):
        LIBRARY.impl(name, never_traced(run), device)
    if COMPILES:
        torch.library.register_fake(f"opsc::{name}", fake, lib=LIBRARY)
    overload = getattr(torch.ops.opsc, name).default
    if BATCHES:
        torch.library.register_vmap(overload, partial(_item_by_item, overload), lib=LIBRARY)
    return overload


def _add_autograd(overload: Any, recorded: Callable[..., Any], moving: Sequence[int]) -> None:
    """``torch.library.register_autograd`` would let a forward-mode tangent pass unseen."""

    def kernel(*args: Any) -> Any:
        tensors = [args[position] for position in moving if args[position] is not None]
        is_recorded = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
        if is_recorded or has_tangent(tensors):
            return recorded(*args)
        return _run_below_autograd(overload, args)

    LIBRARY.impl(overload, never_traced(kernel), "Autograd")


def symbolic_plan(op: Operator, inputs: Tensors) -> Plan:
    """Two sizes that depend on the data, and must be equal, are taken to be until it runs."""
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    given = [t if t is None else (tuple(t.shape), TO_NUMPY[t.dtype]) for t in inputs]
    try:
        return make_plan(op, *given)
    except GuardOnDataDependentSymNode as error:
        sizes = {str(size): size for pair in given if pair for size in pair[0]}
        compared = [sizes.get(str(side)) for side in error.cond.args]
        if getattr(error.cond, "rel_op", "") not in ("==", "!=") or any(
            s is None for s in compared
        ):
            raise
        torch._check(compared[0] == compared[1])
        return symbolic_plan(op, inputs)


class Registration:
    """The library operators of one description."""

    def __init__(self, operator: type[Operator]) -> None:
        self.operator, self.count = operator, len(operator.inputs)
        self.options = [field.name for field in dataclasses.fields(operator)]
        graded = operator.differentiable_outputs
        self.order = [*graded, *[i for i in range(len(operator.outputs)) if i not in graded]]
        types = typing.get_type_hints(operator)
        arguments = [f"Tensor{'?' * s.optional} {key}" for key, s in operator.inputs.items()]
        arguments += [f"{_OPTION_TYPES[types[key]]} {key}" for key in self.options]

        results = len(operator.outputs) + bool(operator.saved)
        waits = not (operator.runs_on_gpu and operator.static_shapes)
        name = _RENAMED.get(operator.name, operator.name)
        self.forward_op = _define(name, arguments, results, self._run, self._fake, waits)
        _add_autograd(
            self.forward_op,
            lambda *args: _recorded(self.bound(args), args[: self.count]),
            operator.differentiable_inputs,
        )
        if not graded:
            return
        leading = [f"Tensor? grad_{list(operator.outputs)[position]}" for position in graded]
        self.backward_op = _define(
            _RENAMED.get(f"{name}_backward", f"{name}_backward"),
            [*leading, "Tensor? state", "bool[] needed", *arguments],
            len(operator.differentiable_inputs),
            self._run_backward,
            self._fake_backward,
            waits,
        )
        moving = [
            *range(len(graded)),
            *[len(graded) + 2 + i for i in operator.differentiable_inputs],
        ]
        _add_autograd(self.backward_op, self._record_backward, moving)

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
        return unless_single([_no_gradient(inputs) if g is None else as_tensor(g) for g in wanted])

    def _fake(self, *args: Any) -> Any:
        op, inputs = self.bound(args), args[: self.count]
        is_native = op.runs_on_gpu and args[0].is_cuda
        plan = symbolic_plan(op.for_gpu() if is_native else op, inputs)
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
            size = [*map(symbolic, plan.shapes[-1])] if is_native else state_size(op, plan)
            results.append(args[0].new_empty(size, dtype=torch.int32))
        return unless_single(results)

    def _fake_backward(self, *args: Any) -> Any:
        _, _, needed, op, inputs = self._split(args)

        def gradient(position: int) -> Tensor:
            given = inputs[position]
            if given is None or not needed[position]:
                return _no_gradient(inputs)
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


def _recorded(op: Operator, inputs: Tensors) -> Any:
    """As in mmcv, an input without a gradient counts as constant, in forward mode too."""
    pairs = zip(inputs, op.inputs.values())
    return _Forward.apply(op, *[t if t is None or spec.grad else t.detach() for t, spec in pairs])


def outputs(op: Operator, inputs: Tensors) -> list[Tensor]:
    registration = REGISTRATIONS[op.name]
    if op.differentiable_inputs and is_transforming():
        results = _as_tuple(_recorded(op, inputs))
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


def _framework(inputs: Sequence[Any]) -> tangents.Framework:
    """Its constants go where the inputs are."""
    return tangents.Framework(
        numpy=torch,
        outputs=outputs,
        dtype_of=lambda tensor: TO_NUMPY[tensor.dtype],
        cast=lambda array, dtype: _as_any_tensor(array).to(inputs[0].device, TO_TORCH[dtype]),
        vjp=lambda function, tensors: torch.func.vjp(lambda *a: function(a), *tensors)[:2],
    )


def _as_any_tensor(array: Any) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(array)


def _moving(op: Operator, changes: Tensors) -> dict[int, Tensor]:
    return {i: change for i in op.differentiable_inputs if (change := changes[i]) is not None}


@contextlib.contextmanager
def _primals(ctx: Any) -> Iterator[Tensors]:
    """The saved tensors, for a ``jvp`` that an outer ``jvp`` can see through.

    PyTorch turns forward mode off there at every level, so ``jacfwd(jacfwd(f))`` would miss terms.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield [t if t is None else forward_ad.unpack_dual(t).primal for t in ctx.saved_tensors]


class _Forward(torch.autograd.Function):
    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        return _item_by_item(_Forward.apply, info, in_dims, *args)

    @staticmethod
    def forward(op: Operator, *inputs: Tensor) -> Any:
        registration = REGISTRATIONS[op.name]
        args = [*inputs, *registration.option_values(op)]
        return _run_below_autograd(registration.forward_op, args)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        op, results = inputs[0], _as_tuple(output)
        ctx.op, ctx.results = op, len(results)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*results[len(op.differentiable_outputs) :])
        state, tensors = results[-1] if op.saved else None, inputs[1:]
        needed = [tensor is not None and tensor.requires_grad for tensor in tensors]
        ctx.save_for_backward(state, *without_values(tensors, op.unread_input(needed)))
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        state, *inputs = ctx.saved_tensors
        given = grads[: len(ctx.op.differentiable_outputs)]
        return None, *gradients(ctx.op, given, state, ctx.needs_input_grad[1:], inputs)

    @staticmethod
    def jvp(ctx: Any, no_change: None, *changes: Tensor) -> Any:
        op, results = ctx.op, [None] * ctx.results
        if moving := _moving(op, changes):
            with _primals(ctx) as inputs:
                results[0] = tangents.tangent(_framework(inputs), op, inputs, moving)
        return unless_single(results)


@dataclasses.dataclass(frozen=True)
class _Request:
    """Not a tuple, which ``torch.func`` would take apart."""

    op: Operator
    needed: tuple[bool, ...]


class _Backward(torch.autograd.Function):
    """Of the outputs' gradients, the state and the inputs."""

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        return _item_by_item(_Backward.apply, info, in_dims, *args)

    @staticmethod
    def forward(request: _Request, *tensors: Tensor) -> Any:
        registration = REGISTRATIONS[request.op.name]
        grads, state, inputs = Operands.of(request.op, tensors)
        args = [*grads, state, request.needed, *inputs, *registration.option_values(request.op)]
        return _run_below_autograd(registration.backward_op, args)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.request = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        op, needed = ctx.request.op, ctx.request.needed
        grads, _, inputs = Operands.of(op, ctx.saved_tensors)
        pairs = zip(op.differentiable_inputs, cotangents)
        changes = {i: change for i, change in pairs if needed[i] and change is not None}
        if not changes or all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        asked = Operands.of(op, ctx.needs_input_grad[1:])
        wanted = [i for i in op.differentiable_inputs if asked.inputs[i]]
        by_grad, by_input = tangents.tangent_and_curvature(
            _framework(inputs), op, inputs, changes, grads[0], wanted
        )
        return None, *Operands([by_grad], None, [*map(by_input.get, range(len(inputs)))]).flat()

    @staticmethod
    def jvp(ctx: Any, no_change: None, *flat_changes: Tensor) -> Any:
        op, needed = ctx.request.op, ctx.request.needed
        changes = Operands.of(op, flat_changes)
        moving = _moving(op, changes.inputs)
        wanted = [position for position, is_needed in enumerate(needed) if is_needed]
        with _primals(ctx) as tensors:
            grads, state, inputs = Operands.of(op, tensors)
            totals = gradients(op, changes.grads, state, needed, inputs)
            if moving and any(grad is not None for grad in grads):
                _, found = tangents.tangent_and_curvature(
                    _framework(inputs), op, inputs, moving, grads[0], wanted
                )
                totals = [
                    total + found[i] if i in found else total for i, total in enumerate(totals)
                ]
        results = [totals[position] for position in op.differentiable_inputs]
        return unless_single(
            [_no_gradient(inputs) if result is None else result for result in results]
        )
