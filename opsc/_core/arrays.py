"""Steps around a kernel's call. They take NumPy's arrays and those on a GPU alike."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opsc import _opsc
from opsc._core.checks import Array, Dtype, Shape, check_writable, common_device
from opsc._core.device import DeviceArray


def empty(like: Any, shape: Shape, dtype: DTypeLike | None = None) -> Any:
    """Uninitialised and C-contiguous, where `like` is, and by default of its dtype."""
    dtype = like.dtype if dtype is None else np.dtype(dtype)
    if type(like) is DeviceArray:
        return like.device.empty(shape, dtype)
    return _opsc.new_array(shape, dtype, False)


def blank(like: Any, shape: Shape) -> Any:
    """For a result that is mostly 0. A CPU's kernel expects zeros, and a GPU's writes it all."""
    if type(like) is DeviceArray:
        return empty(like, shape)
    return _opsc.new_array(shape, like.dtype, True)


def broadcast(array: Any, shape: Shape) -> Any:
    if type(array) is DeviceArray:
        return array.broadcast_to(shape)
    return np.broadcast_to(array, shape)


def rounded(array: Array, dtype: Dtype) -> Array:
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):  # the kernels overflow to infinity silently too
        return array.astype(dtype)


def trimmed(array: Any, rows: int) -> Any:
    """Its first rows. On a GPU they stay a view, which saves a launch."""
    return array[:rows] if type(array) is DeviceArray else array[:rows].copy()


def merged(array: Array | None, axis: int) -> Any:
    """With all axes from this one as one: a view, where the strides allow. None stays None."""
    if array is None:
        return None
    return array.reshape(*array.shape[:axis], math.prod(array.shape[axis:]))


def summed(array: Any, axes: int | Shape) -> Any:
    """Added in float64, and like a kernel: in one order for any layout, and without warnings."""
    if type(array) is DeviceArray:
        dense = array if array.flags.c_contiguous else array.astype(array.dtype)
        total = array.device.summed(dense.owner, axes if isinstance(axes, tuple) else (axes,))
        return array.device.view(total).astype(array.dtype, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.ascontiguousarray(array).sum(axes, np.float64).astype(array.dtype)


def fill(**buffers_and_results: tuple[Array, Array]) -> None:
    """Copies each result into the caller's buffer, once all the buffers are known to fit."""
    checked = []
    for name, (buffer, result) in buffers_and_results.items():
        checked.append((check_writable(name, buffer, result.shape, result.dtype), result))
        common_device({name: buffer, "the inputs": result})
    for buffer, result in checked:
        buffer[...] = result
