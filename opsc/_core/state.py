"""A call's saved arrays as one opaque array, for a compiler to carry from forward to backward.

Its size follows from the shapes of the inputs, so that it upsets neither ``jit`` nor ``vmap``. A
size that depends on the data is given its `room`. If the arrays outgrow that, they are left out,
and the backward pass recovers them. PyTorch's compiler keeps the size in its cache on disk, so a
release must not change it.

In 64-bit words: 1 if the arrays are there, all their sizes, and then each array. It is typed as
int32, which JAX always has. What a GPU's kernel saves is such an array already, without a header.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opsc._core.call import Call
from opsc._core.checks import Array, Dtype
from opsc._core.description import Arrays, Operator, OutputShape, Plan, Unknown
from opsc._core.device import to_device, to_host


class Operands(NamedTuple):
    """What a backward pass takes, or something for each of those. Frameworks carry it flat."""

    grads: Sequence[Any]  # of the outputs that have one
    state: Any
    inputs: Sequence[Any]

    @classmethod
    def of(cls, op: Operator, flat: Sequence[Any]) -> "Operands":
        count = len(op.differentiable_outputs)
        return cls(flat[:count], flat[count], flat[count + 1 :])

    def flat(self) -> list[Any]:
        return [*self.grads, self.state, *self.inputs]


def _declared(op: Operator, plan: Plan) -> list[tuple[OutputShape, Dtype]]:
    return list(zip(plan.shapes, plan.dtypes))[len(op.outputs) :]


def _words(elements: int, dtype: Dtype) -> int:
    return (elements * dtype.itemsize + 7) // 8


def state_size(op: Operator, plan: Plan) -> int:
    words = 1
    for shape, dtype in _declared(op, plan):
        sizes: list[Any] = [size.room if isinstance(size, Unknown) else size for size in shape]
        if not any(size is None for size in sizes):
            words += len(shape) + _words(math.prod(sizes), dtype)
    return 2 * words


def pack_arrays(saved: Arrays, size: int | None = None) -> Array:
    """By default the state is as large as they need."""
    header = [1, *[n for array in saved for n in array.shape]]
    start = len(header)
    needed = 2 * (start + sum(_words(array.size, array.dtype) for array in saved))
    state = np.zeros(size or needed, np.int32)
    if needed <= len(state):
        words = state.view(np.int64)
        words[:start] = header
        for array in saved:
            words[start:].view(array.dtype)[: array.size] = array.ravel()
            start += _words(array.size, array.dtype)
    return state


def pack_state(call: Call) -> Any:
    """After the forward pass."""
    assert call.saved is not None
    if call.is_native:
        return call.saved[0]
    state = pack_arrays(call.saved, state_size(call.op, call.plan))
    return state if call.device is None else to_device(state, call.device)


def restore_state(call: Call, state: Array) -> None:
    """Before the backward pass."""
    if call.is_native:
        call.saved = [state]
        return
    words = np.require(np.ascontiguousarray(to_host(state)).view(np.int64), requirements="A")
    if not words[0]:
        return
    declared = _declared(call.op, call.plan)
    start = 1 + sum(len(shape) for shape, _ in declared)
    sizes, saved = iter(words[1:start].tolist()), []
    for declared_shape, dtype in declared:
        shape = [next(sizes) for _ in declared_shape]
        saved.append(words[start:].view(dtype)[: math.prod(shape)].reshape(shape))
        start += _words(math.prod(shape), dtype)
    call.saved = saved
