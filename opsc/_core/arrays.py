"""NumPy steps around a kernel's call."""

import math
from typing import Any

import numpy as np

from opsc._core.checks import Array, check_writable


def merged(array: Array | None, axis: int) -> Any:
    """With all axes from this one as one: a view, where the strides allow. None stays None."""
    if array is None:
        return None
    return array.reshape(*array.shape[:axis], math.prod(array.shape[axis:]))


def summed(array: Array, axes: int | tuple[int, ...]) -> Array:
    """Added in float64, and like a kernel: in one order for any layout, and without warnings."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.ascontiguousarray(array).sum(axes, np.float64).astype(array.dtype)


def fill(**buffers_and_results: tuple[Array, Array]) -> None:
    """Copies each result into the caller's buffer, once all the buffers are known to fit."""
    for name, (buffer, result) in buffers_and_results.items():
        check_writable(name, buffer, result.shape, result.dtype)
    for buffer, result in buffers_and_results.values():
        buffer[...] = result
