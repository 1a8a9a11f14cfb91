"""Plain eager calls, which go around the dispatcher: it costs several times all the rest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc._core.description import Operator
from opsc._core.state import pack_arrays
from opsc.torch import _library
from opsc.torch._tensors import (
    Tensors,
    as_array,
    as_tensor,
    call_on,
    can_read_directly,
    check_memory,
    has_tangent,
    without_values,
)
from opsc.torch._versions import never_traced


def _state_of(saved: Sequence[Tensor], device: torch.device) -> Tensor:
    """Only a GPU's kernel saves on the GPU, and that is its state."""
    if saved[0].is_cuda:
        return saved[0]
    return as_tensor(pack_arrays([*map(as_array, saved)])).to(device)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Operator, *inputs: Tensor) -> tuple[Tensor, ...]:
        call = call_on(op, inputs)
        results = tuple(map(as_tensor, call.outputs()))
        ctx.op, op = op, call.op
        has_winners = hasattr(op, "with_winners")
        saved = op.with_winners(call.inputs, call.saved) if has_winners else call.saved or ()
        unread = op.unread_input(ctx.needs_input_grad[1:], has_winners)
        ctx.save_for_backward(*without_values(inputs, unread), *map(as_tensor, saved))
        if len(results) > 1:
            ctx.set_materialize_grads(False)
            constants = [r for r, spec in zip(results, op.outputs.values()) if not spec.grad]
            ctx.mark_non_differentiable(*constants)
        return results

    @staticmethod
    @never_traced
    def backward(ctx: Any, *all_grads: Tensor) -> tuple[Tensor | None, ...]:
        op, tensors, needed = ctx.op, ctx.saved_tensors, ctx.needs_input_grad[1:]
        inputs, saved = tensors[: len(op.inputs)], tensors[len(op.inputs) :]
        grads = [all_grads[position] for position in op.differentiable_outputs]
        if (
            torch.is_grad_enabled()
            or not can_read_directly([*grads, *tensors])
            or has_tangent(grads)
        ):
            check_memory(list(op.saved), saved)
            state = _state_of(saved, inputs[0].device) if saved else None
            return None, *_library.gradients(op, grads, state, needed, inputs)
        call = call_on(op, inputs)
        call.saved = [*map(as_array, saved)]
        return None, *map(as_tensor, call.gradients([*map(as_array, grads)], needed))


@never_traced
def outputs(op: Operator, inputs: Tensors) -> list[Tensor]:
    differentiable = [inputs[position] for position in op.differentiable_inputs]
    if differentiable and has_tangent(inputs):
        return _library.outputs(op, inputs)
    if torch.is_grad_enabled():
        for tensor in differentiable:
            if tensor is not None and tensor.requires_grad:
                return list(_Recorded.apply(op, *inputs))
    return list(map(as_tensor, call_on(op, inputs).outputs()))
