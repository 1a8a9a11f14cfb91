"""CuPy's GPUs. Nothing here imports CuPy: a caller who has one of its arrays has done that."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import TYPE_CHECKING, Any

from numpy.lib import NumpyVersion

from opsc._core.device import Device, DeviceArray

if TYPE_CHECKING:
    from opsc._core.checks import Array, Dtype, Shape


class _CupyDevice(Device):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._cupy = sys.modules["cupy"]
        # Before that, a copy to or from pinned memory could outlive the memory, or its reader.
        if NumpyVersion(self._cupy.__version__) < "13.4.0":
            raise RuntimeError(f"opsc needs CuPy 13.4 or later, got {self._cupy.__version__}")

    def current(self) -> Any:
        return self._cupy.cuda.Device(self.ordinal)  # one of these may serve only one thread

    def stream(self) -> int:
        return self._cupy.cuda.get_current_stream(self.ordinal).ptr

    def view(self, owner: Any) -> DeviceArray:
        size = owner.itemsize
        strides = tuple([stride // size for stride in owner.strides])
        return DeviceArray(owner, owner.data.ptr, owner.shape, strides, owner.dtype, self)

    def empty(self, shape: Shape, dtype: Dtype) -> DeviceArray:
        with self.current():
            return self.view(self._cupy.empty(shape, dtype))

    def scalar(self, value: float, dtype: Dtype) -> DeviceArray:
        with self.current():
            return self.view(self._cupy.full((), value, dtype))

    def upload(self, array: Array) -> DeviceArray:
        with self.current():
            return self.view(self._cupy.asarray(array))

    def download(self, owner: Any) -> Array:
        with self.current():
            pinned = importlib.import_module("cupyx").empty_pinned(owner.shape, owner.dtype)
            return owner.get(out=pinned) if owner.size else pinned

    def broadcast(self, owner: Any, shape: Shape) -> Any:
        return self._cupy.broadcast_to(owner, shape)

    def summed(self, owner: Any, axes: Shape) -> Any:
        with self.current():
            return owner.sum(axes, dtype="float64")

    def strided(self, memory: Any, dtype: Dtype, offset: int, shape: Shape, strides: Shape) -> Any:
        start, steps = memory.data + offset * dtype.itemsize, [s * dtype.itemsize for s in strides]
        return self._cupy.ndarray(shape, dtype, start, tuple(steps))

    def matmul(self, left: Any, right: Any, out: Any) -> None:
        with self.current():
            self._cupy.matmul(left, right, out=out)


cupy_device = functools.cache(_CupyDevice)


def as_device_array(value: object) -> DeviceArray | None:
    """None for anything that is not on a GPU."""
    if type(value) is DeviceArray:
        return value
    cupy: Any = sys.modules.get("cupy")
    owner: Any = value
    return (
        cupy_device(owner.device.id).view(owner)
        if isinstance(value, getattr(cupy, "ndarray", ()))
        else None
    )
