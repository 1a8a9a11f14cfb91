"""Runs an operator on tensors: checks them, widens them, and chooses the way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc._core.description import Float, Operator, Spec
from opsc.torch import _eager, _library, _onnx
from opsc.torch._device import HALVES, TO_NUMPY
from opsc.torch._tensors import (
    Tensors,
    as_array,
    as_tensor,
    call_on,
    can_read_directly,
    check_device,
)
from opsc.torch._versions import is_autocast_on, is_exporting, traced_if_it_compiles


def _prepared(op: Operator, name: str, spec: Spec, tensor: Any) -> Tensor | None:
    if tensor is None and spec.optional:
        return None
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    check_device(name, tensor)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
    dtype = tensor.dtype
    if dtype in HALVES:
        is_readable = dtype is torch.float16 or (
            tensor.is_cuda and op.runs_on_gpu and op.stores_halves
        )
        tensor = tensor if is_readable and not is_autocast_on(tensor.is_cuda) else tensor.float()
    elif dtype not in TO_NUMPY:
        raise TypeError(f"{name} must hold real numbers, got {dtype}")
    return tensor.detach() if tensor.requires_grad and not spec.grad else tensor


def _is_bfloat16(op: Operator, tensors: list[Any]) -> bool:
    """Whether the inputs that set the result's dtype all have the one that NumPy lacks."""
    for spec, tensor in zip(op.inputs.values(), tensors):
        if type(spec) is Float and tensor is not None and tensor.dtype is not torch.bfloat16:
            return False
    return not is_autocast_on(tensors[0].is_cuda)


def is_eager(tensors: Tensors) -> bool:
    return can_read_directly(tensors) and not _library.is_transforming()


@traced_if_it_compiles
def apply(op: Operator, tensors: list[Any]) -> Any:
    inputs = [_prepared(op, name, spec, t) for (name, spec), t in zip(op.inputs.items(), tensors)]
    outputs: Sequence[Tensor]
    if is_eager(inputs):
        outputs = _eager.outputs(op, inputs)
    elif op.name in _onnx.NODES and is_exporting():
        outputs = _onnx.outputs(op, inputs)
    else:
        outputs = _library.outputs(op, inputs)
    if _is_bfloat16(op, tensors):
        outputs = [
            output.bfloat16() if output.is_floating_point() else output for output in outputs
        ]
    return _library.unless_single(outputs)


@torch.no_grad()
def gradients(op: Operator, grad: Any, tensors: list[Any], *names: str) -> list[Tensor]:
    """For an extension's backward function: those of the named inputs, or all, in their dtypes."""
    specs = [*op.inputs.items(), ("grad_output", Spec())]
    *inputs, upstream = [_prepared(op, *s, t) for s, t in zip(specs, [*tensors, grad])]
    needed = [name in names if names else spec.grad for name, spec in op.inputs.items()]
    if is_eager([*inputs, upstream]):
        results = [*map(as_tensor, call_on(op, inputs).gradients([as_array(upstream)], needed))]
    else:
        results = _library.gradients(op, [upstream], None, needed, inputs)
    return [r.to(given.dtype) for r, given, wanted in zip(results, tensors, needed) if wanted]
