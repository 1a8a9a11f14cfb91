"""Importing this provides as much of CuPy as opsc and its tests use, over the emulated driver.

As in CuPy, NumPy cannot read its arrays, an empty one's address is null, and work happens on the
current device and stream, which are the thread's own. New memory is full of junk.
"""

import contextlib
import itertools
import sys
import threading
from types import ModuleType, SimpleNamespace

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


class ndarray:
    def __init__(self, host, device=None):
        self._host, self.device = host, device or Device()
        self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype
        self.ndim, self.size, self.itemsize = host.ndim, host.size, host.itemsize
        self.data = SimpleNamespace(ptr=host.ctypes.data if host.size else 0)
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
        return ndarray(self._host[parts if ... in parts else (*parts, ...)], self.device)

    def __setitem__(self, index, source):
        with np.errstate(all="ignore"):
            self._values[index] = source._values

    def reshape(self, shape):
        return ndarray(self._values.reshape(shape))

    def transpose(self, axes):
        return ndarray(self._host.transpose(axes), self.device)

    def sum(self, axis, dtype):
        with np.errstate(all="ignore"):
            return ndarray(np.array(self._values.sum(axis, dtype)))

    def get(self, out=None):
        driver.note("download")
        if out is None:
            return self._host.copy()
        out[...] = self._host
        return out


def empty(shape, dtype=float):
    host = np.empty(shape, dtype)
    host.reshape(-1).view(np.uint8)[:] = 255
    return ndarray(host)


def asarray(array):
    driver.note("upload")
    return ndarray(np.array(array, order="K"))


def provide(name, **names):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(names)


provide("cupyx", empty_pinned=np.empty)
provide(
    "cupy",
    __version__="13.4.0",
    ndarray=ndarray,
    empty=empty,
    asarray=asarray,
    full=lambda shape, value, dtype: ndarray(np.full(shape, value, dtype)),
    broadcast_to=lambda array, shape: ndarray(np.broadcast_to(array._host, shape), array.device),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=lambda id=-1: HERE.streams[HERE.device if id < 0 else id],
        runtime=SimpleNamespace(getDeviceCount=lambda: driver.DEVICES),
    ),
)
