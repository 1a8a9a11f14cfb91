"""Tensors as arrays and back, and which tensors may be read that way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from opsc._core.call import Call
from opsc._core.checks import Array
from opsc._core.description import Needed, Operator
from opsc._core.device import DeviceArray
from opsc.torch._device import as_device_array
from opsc.torch._threads import on_torchs_threads
from opsc.torch._versions import is_compiling

Tensors = Sequence[Tensor | None]

_PLAIN_TYPES = Tensor, torch.nn.Parameter
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def has_memory(tensor: Tensor) -> bool:
    try:  # lazy zeros and the wrappers of every transform have none
        return tensor.untyped_storage().data_ptr() != 0 or tensor.numel() == 0
    except RuntimeError:
        return False


def can_read_directly(tensors: Tensors) -> bool:
    """Whether each tensor is known to be just the numbers in its memory, and no one is tracing.

    Anything else goes through the dispatcher, which resolves it.
    """
    # No public call tells whether a dispatch mode, such as make_fx's, is watching.
    if is_compiling() or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack():
        return False
    if torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH):
        return False
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in _PLAIN_TYPES and not tensor.is_neg() and has_memory(tensor)
        ):
            return False
    return True


def has_tangent(tensors: Tensors) -> bool:
    """A kernel would see only the primal value, and the derivative would silently be 0."""
    if forward_ad._current_level < 0:  # outside every dual level, as nearly always
        return False
    for tensor in tensors:  # a generator takes longer
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
            return True
    return False


def without_values(tensors: Tensors, position: int | None) -> Tensors:
    """With zeros that take no memory at this position. The input may then be changed, or freed."""
    if position is None or (tensor := tensors[position]) is None:
        return tensors
    zeros = tensor.new_zeros(()).expand(*tensor.shape or [()])
    return [*tensors[:position], zeros, *tensors[position + 1 :]]


class _Exported:
    """Hands a CPU tensor to NumPy. ``Tensor.__dlpack__`` takes three times as long."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return to_dlpack(self.tensor)


def as_array(tensor: Tensor | None) -> Any:
    """A view. ``Tensor.numpy`` would leave the caller's tensor unresizable for good."""
    if tensor is None:
        return None
    if tensor.is_cuda:
        return as_device_array(tensor)
    if tensor.dtype is torch.bool:  # which DLPack lacks in PyTorch 2.1
        return as_array(tensor.view(torch.uint8)).view(np.bool_)
    return np.from_dlpack(_Exported(tensor))


def as_tensor(array: Array | DeviceArray | None) -> Any:
    if isinstance(array, DeviceArray):
        return array.owner
    return None if array is None else torch.from_numpy(array)


def check_device(name: str, tensor: Tensor) -> None:
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"{name} must be on the CPU or on CUDA, got a tensor on {tensor.device}")


def check_memory(names: Sequence[str], tensors: Tensors) -> None:
    """The dispatcher passes on a tensor whose storage has been freed, as sharded training does."""
    for name, tensor in zip(names, tensors):
        if tensor is not None and not has_memory(tensor):
            raise ValueError(f"{name} has no memory")


class _TorchCall(Call):
    __slots__ = ()

    def outputs(self) -> list[Any]:
        return on_torchs_threads(super().outputs)

    def gradients(self, grads: Sequence[object], needed: Needed | None = None) -> list[Any]:
        return on_torchs_threads(super().gradients, grads, needed)


def call_on(op: Operator, tensors: Tensors) -> Call:
    uses_threads = not (op.runs_on_gpu and tensors[0] is not None and tensors[0].is_cuda)
    return (_TorchCall if uses_threads else Call)(op, *map(as_array, tensors))
