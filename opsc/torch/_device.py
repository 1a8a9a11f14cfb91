"""PyTorch's GPUs, and the dtypes that it shares with NumPy."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsc._core.checks import Array, Dtype, Shape
from opsc._core.device import BFLOAT16, Device, DeviceArray

_DTYPE_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64".split()  # noqa: SIM905
HALVES = torch.float16, torch.bfloat16
TO_NUMPY = {getattr(torch, name): np.dtype(name) for name in _DTYPE_NAMES}
TO_NUMPY[torch.bfloat16] = BFLOAT16
TO_TORCH = {numpy: dtype for dtype, numpy in TO_NUMPY.items()}


def _pinned(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True).copy_(
        tensor
    )


class _TorchDevice(Device):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._place = torch.device("cuda", ordinal)

    def stream(self) -> int:
        """As PyTorch's own compiler asks. ``torch.cuda.current_stream`` takes 25 times as long."""
        return torch._C._cuda_getCurrentRawStream(self.ordinal)

    def has_dtype(self, dtype: Dtype) -> bool:
        return dtype in TO_TORCH

    def view(self, owner: Tensor) -> DeviceArray:
        layout = owner.data_ptr(), tuple(owner.shape), owner.stride(), TO_NUMPY[owner.dtype]
        return DeviceArray(owner, *layout, self)

    def empty(self, shape: Shape, dtype: Dtype) -> DeviceArray:
        # Sizes that come one by one are parsed sooner than a tuple.
        owner = torch.empty(*shape or [()], dtype=TO_TORCH[dtype], device=self._place)
        return DeviceArray(owner, owner.data_ptr(), shape, owner.stride(), dtype, self)

    def scalar(self, value: float, dtype: Dtype) -> DeviceArray:
        return self.view(torch.full((), value, dtype=TO_TORCH[dtype], device=self._place))

    def upload(self, array: Array) -> DeviceArray:
        # Not ``pin_memory``, which skips the copy if the array is pinned. PyTorch would then not
        # know that memory as its own, and could hand it out again before the GPU has read it.
        return self.view(_pinned(torch.from_numpy(array)).to(self._place, non_blocking=True))

    def download(self, owner: Tensor) -> Array:
        return _pinned(owner.detach()).numpy()

    def broadcast(self, owner: Tensor, shape: Shape) -> Any:
        return owner.expand(shape)

    def summed(self, owner: Tensor, axes: Shape) -> Any:
        return owner.sum(axes, dtype=torch.float64)

    def strided(self, memory: Any, dtype: Dtype, offset: int, shape: Shape, strides: Shape) -> Any:
        return memory.view(TO_TORCH[dtype]).as_strided(shape, strides, offset)

    def matmul(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        torch.bmm(left, right, out=out)


torch_device = functools.cache(_TorchDevice)


def as_device_array(tensor: Tensor) -> DeviceArray:
    return torch_device(tensor.get_device()).view(tensor)
