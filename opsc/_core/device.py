"""Arrays on a GPU. They belong to the caller's framework, which also gives streams and memory."""

from __future__ import annotations

import abc
import contextlib
import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from opsc._core.checks import Array, Dtype, Shape

_BYTE = np.dtype(np.uint8)
BFLOAT16 = np.dtype([("bfloat16", "V2")])  # which NumPy lacks, so only a DeviceArray has it
_REALS = *map(np.dtype, ("float32", "float64", "float16")), BFLOAT16  # as the C numbers them


class Device(abc.ABC):
    """One GPU of one framework. There is one instance of each, so they are compared by identity.

    An `owner` is the framework's own array. All work goes on the stream that is current.
    """

    least_scratch = 2**20  # bytes, out of which a small call takes all its arrays

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}"

    @abc.abstractmethod
    def stream(self) -> int:
        """Asked at each call: a backward pass may run on another thread."""

    @abc.abstractmethod
    def view(self, owner: Any) -> DeviceArray: ...

    @abc.abstractmethod
    def empty(self, shape: Shape, dtype: Dtype) -> DeviceArray: ...

    @abc.abstractmethod
    def scalar(self, value: float, dtype: Dtype) -> DeviceArray:
        """Filled in on the GPU, so that a graph can capture it."""

    @abc.abstractmethod
    def upload(self, array: Array) -> DeviceArray:
        """Takes a C-contiguous, writable array, and need not wait for the copy."""

    @abc.abstractmethod
    def download(self, owner: Any) -> Array:
        """Into pinned memory, which is some forty times as fast as new pages are."""

    @abc.abstractmethod
    def broadcast(self, owner: Any, shape: Shape) -> Any: ...

    @abc.abstractmethod
    def summed(self, owner: Any, axes: Shape) -> Any:
        """In float64."""

    @abc.abstractmethod
    def strided(self, memory: Any, dtype: Dtype, offset: int, shape: Shape, strides: Shape) -> Any:
        """A view of an owner of bytes. The offset and the strides count elements."""

    @abc.abstractmethod
    def matmul(self, left: Any, right: Any, out: Any) -> None: ...

    def has_dtype(self, dtype: Dtype) -> bool:
        return dtype is not BFLOAT16

    def current(self) -> contextlib.AbstractContextManager[object]:
        """For a framework whose operations do not follow their arrays to their GPU."""
        return contextlib.nullcontext()

    def scratch(self, size: int) -> DeviceArray:
        """The compiled module calls this."""
        return self.empty((max(size, self.least_scratch, 1),), _BYTE)

    def result(self, count: int) -> DeviceArray:
        """It calls this for an array whose size only a kernel can tell."""
        return self.empty((count,), np.dtype(np.int32))

    def multiply(self, scratch: list[DeviceArray], request: tuple[Any, ...]) -> None:
        """And this with a dtype, and each stack's address, shape and strides."""
        dtype, owners = _REALS[request[0]], []
        for address, shape, strides in request[1:]:
            memory = next(m for m in scratch if 0 <= address - m.address < m.shape[0])
            offset = (address - memory.address) // dtype.itemsize
            owners.append(self.strided(memory.owner, dtype, offset, shape, strides))
        self.matmul(*owners)


def _dense_strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


@functools.lru_cache(maxsize=1024)
def _is_dense(shape: Shape, strides: Shape) -> bool:
    steps = zip(shape, strides, _dense_strides(shape))
    return 0 in shape or all(size == 1 or stride == dense for size, stride, dense in steps)


@functools.lru_cache(maxsize=1024)
def _reshaped(shape: Shape, sizes: Shape) -> tuple[Shape, Shape]:
    """With any -1 resolved, and with its dense strides."""
    resolved = np.broadcast_to(0, shape).reshape(sizes).shape
    return resolved, _dense_strides(resolved)


class _Flags:
    aligned = writeable = True

    def __init__(self, array: DeviceArray) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return _is_dense(self._array.shape, self._array.strides)


class DeviceArray:
    """What operators see: NumPy's views and casts, but no values, so a stray NumPy step raises."""

    __slots__ = ("_source", "address", "device", "dtype", "owner", "shape", "strides")
    _source: DeviceArray  # of a reshaped one

    def __init__(
        self, owner: Any, address: int, shape: Shape, strides: Shape, dtype: Dtype, device: Device
    ) -> None:
        self.owner, self.address, self.dtype, self.device = owner, address, dtype, device
        self.shape, self.strides = shape, strides  # in elements

    def __getattr__(self, name: str) -> Any:
        """Most reshaped arrays only go to a kernel, so the framework's view is made on demand."""
        if name != "owner":
            raise AttributeError(name)
        with self.device.current():
            self.owner = self._source.owner.reshape(self.shape)
        return self.owner

    @property
    def layout(self) -> tuple[int, Shape, Shape, Dtype, Device]:
        """For the compiled module."""
        return self.address, self.shape, self.strides, self.dtype, self.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flags(self) -> _Flags:
        return _Flags(self)

    def __array__(self, *_: object, **__: object) -> Array:
        raise TypeError(f"NumPy cannot read an array on {self.device}")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> DeviceArray:
        return self.device.view(self.owner[index])

    def __setitem__(self, index: Any, source: DeviceArray) -> None:
        with self.device.current():
            self.owner[index] = source.owner

    def reshape(self, *sizes: Any) -> DeviceArray:
        shape = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple) else sizes
        if shape == self.shape:
            return self
        if not _is_dense(self.shape, self.strides):
            with self.device.current():
                return self.device.view(self.owner.reshape(shape))
        view = DeviceArray(
            None, self.address, *_reshaped(self.shape, shape), self.dtype, self.device
        )
        view._source = self
        del view.owner
        return view

    def swapaxes(self, first: int, second: int) -> DeviceArray:
        return self.device.view(self.owner.swapaxes(first, second))

    def broadcast_to(self, shape: Shape) -> DeviceArray:
        if shape == self.shape:
            return self
        return self.device.view(self.device.broadcast(self.owner, shape))

    def _distinct(self) -> DeviceArray:
        """Without the repeats of a broadcast, which then cost neither memory nor time."""
        if 0 not in self.strides or 0 in self.shape:
            return self
        return self[tuple(slice(None if stride else 1) for stride in self.strides)]

    def astype(self, dtype: Any, copy: bool = True) -> DeviceArray:
        if not copy and dtype == self.dtype:
            return self
        distinct = self._distinct()
        result = self.device.empty(distinct.shape, np.dtype(dtype))
        result[...] = distinct
        return result.broadcast_to(self.shape)

    def to_host(self) -> Array:
        distinct = (self.astype(np.float32) if self.dtype is BFLOAT16 else self)._distinct()
        array = self.device.download(distinct.owner)
        return array if distinct.shape == self.shape else np.broadcast_to(array, self.shape)

    def may_share_memory(self, other: DeviceArray) -> bool:
        """By their bounds alone."""
        (low, high), (other_low, other_high) = self._bounds(), other._bounds()
        return self.size > 0 and other.size > 0 and low < other_high and other_low < high

    def _bounds(self) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        below, above = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + 1
        return (
            self.address + below * self.dtype.itemsize,
            self.address + above * self.dtype.itemsize,
        )


def device_of(array: object) -> Device | None:
    return array.device if type(array) is DeviceArray else None


def to_host(array: Any) -> Any:
    """Anything else stays as it is."""
    return array.to_host() if type(array) is DeviceArray else array


def to_device(array: Array, device: Device) -> DeviceArray:
    return device.upload(np.require(array, array.dtype.newbyteorder("="), ["C", "W", "A"]))


def as_given(array: Any) -> Any:
    """In the form that the caller's framework knows."""
    return array.owner if type(array) is DeviceArray else array
