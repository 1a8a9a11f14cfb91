"""Importing this provides as much of CuPy as opsc and its tests use, over the emulated driver.

As in CuPy, NumPy cannot read its arrays, an empty one's address is null, and work happens on the
current device and stream, which are the thread's own. New memory is full of junk.
"""

import contextlib
import functools
import itertools
import sys
import threading
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import emulated_driver as driver
import numpy as np


class Stream(contextlib.AbstractContextManager):
    handles = itertools.count(0x100000, 0x10)
    kept = None  # during a capture, the memory that the graph may use

    def __init__(self, non_blocking=False, *, ptr=None):
        self.ptr = next(self.handles) if ptr is None else ptr

    def _use(self):
        previous, HERE.streams[HERE.device] = HERE.streams[HERE.device], self
        driver.use_stream(HERE.device, self.ptr)
        return previous

    def __enter__(self):
        self._previous = self._use()
        return self

    def __exit__(self, *_):
        self._previous._use()

    def synchronize(self):
        driver.note("wait")

    def begin_capture(self):
        self.kept = []
        driver.begin_capture(HERE.device, self.ptr)

    def end_capture(self):
        kept, self.kept = self.kept, None
        return SimpleNamespace(launch=driver.end_capture(), kept=kept)


class PerThread(threading.local):
    def __init__(self):
        self.device, self.streams = 0, [Stream(ptr=0) for _ in range(driver.DEVICES)]


HERE = PerThread()


class Device(contextlib.AbstractContextManager):
    def __init__(self, id=None):
        self.id = HERE.device if id is None else id

    def __enter__(self):
        self._previous, HERE.device = HERE.device, self.id

    def __exit__(self, *_):
        HERE.device = self._previous


class Pointer(NamedTuple):
    ptr: int
    host: np.ndarray
    device: Device

    def __add__(self, offset):
        return Pointer(self.ptr + offset, self.host[offset:], self.device)


def on_stream(work):
    """During a capture it runs only when the graph does."""

    def quietly():
        with np.errstate(all="ignore"):
            work()

    kept = HERE.streams[HERE.device].kept
    return quietly() if kept is None else kept.append(driver.capture_call(quietly))


class ndarray:
    def __init__(self, shape, dtype, memptr, strides):
        self._hold(np.ndarray(shape, dtype, memptr.host, strides=strides), memptr.device)

    def _hold(self, host, device):
        self._host, self.device = host, device
        self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype
        self.ndim, self.size, self.itemsize = host.ndim, host.size, host.itemsize
        self.data = Pointer(host.ctypes.data if host.size else 0, host, device)
        if (kept := HERE.streams[HERE.device].kept) is not None:
            kept.append(host)

    @property
    def _values(self):
        if self.device.id != HERE.device:
            raise ValueError(f"the array is on device {self.device.id}, not the current one")
        return self._host

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return holding(self._host[parts if ... in parts else (*parts, ...)], self.device)

    def __setitem__(self, index, source):
        on_stream(functools.partial(self._values.__setitem__, index, source._values))

    def reshape(self, shape):
        return holding(self._values.reshape(shape))

    def transpose(self, axes):
        return holding(self._host.transpose(axes), self.device)

    def swapaxes(self, first, second):
        return holding(self._host.swapaxes(first, second), self.device)

    def sum(self, axis, dtype):
        values, total = self._values, empty(np.delete(self.shape, axis), dtype)
        on_stream(lambda: values.sum(axis, dtype, total._host))
        return total

    def get(self, out=None):
        driver.note("download")
        if out is None:
            return self._host.copy()
        out[...] = self._host
        return out


def holding(host, device=None):
    array = object.__new__(ndarray)
    array._hold(host, device or Device())
    return array


def matmul(left, right, out):
    """Like cuBLAS, it sums halves in float32. Unlike CuPy's, it can be captured."""
    a, b, product = left._values, right._values, out._values
    wide = np.promote_types(a.dtype, np.float32)
    on_stream(lambda: np.copyto(product, a.astype(wide) @ b.astype(wide), "same_kind"))


def empty(shape, dtype=float):
    host = np.empty(shape, dtype)
    host.reshape(-1).view(np.uint8)[:] = 255
    return holding(host)


def asarray(array):
    driver.note("upload")
    return holding(np.array(array, order="K"))


def provide(name, **names):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(names)


provide("cupyx", empty_pinned=np.empty)
provide(
    "cupy",
    __version__="13.4.0",
    ndarray=ndarray,
    empty=empty,
    matmul=matmul,
    asarray=asarray,
    full=lambda shape, value, dtype: holding(np.full(shape, value, dtype)),
    broadcast_to=lambda array, shape: holding(np.broadcast_to(array._host, shape), array.device),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=lambda id=-1: HERE.streams[HERE.device if id < 0 else id],
        runtime=SimpleNamespace(getDeviceCount=lambda: driver.DEVICES),
    ),
)
