"""Functions on arrays as the entry points of a compiled extension, which take and fill tensors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsc._core.checks import check_shape
from opsc.torch._device import HALVES, TO_NUMPY, as_device_array
from opsc.torch._tensors import as_tensor, check_device, has_memory
from opsc.torch._threads import on_torchs_threads
from opsc.torch._versions import without_autocast


def _as_array(name: str, value: object) -> object:
    if not isinstance(value, Tensor):
        return value
    check_device(name, value)
    dtype = torch.float32 if value.dtype in HALVES else value.dtype
    # A gradient that is known to be zero has no memory.
    if dtype != value.dtype or value.is_neg() or not has_memory(value):
        value = torch.empty(value.shape, dtype=dtype, device=value.device).copy_(value.detach())
    if value.is_cuda:
        return as_device_array(value.detach())
    return value.detach().numpy()  # not DLPack, whose views are read-only in older NumPy


def _as_tensors(result: Any, first: Any) -> Any:
    """Floats follow a first argument in half precision."""
    if isinstance(result, tuple | list):
        return [_as_tensors(part, first) for part in result]
    if not isinstance(result, np.ndarray | Tensor):
        return result
    tensor = result if isinstance(result, Tensor) else as_tensor(np.ascontiguousarray(result))
    is_narrow = tensor.is_floating_point() and getattr(first, "dtype", None) in HALVES
    return tensor.to(first.dtype) if is_narrow else tensor


def on_tensors(*fills: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`fills` names every tensor that the function writes to. Half precision goes as float32."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def on_arrays(*args: object, **kwargs: object) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            arrays: dict[str, Any] = {name: _as_array(name, value) for name, value in given.items()}
            result = on_torchs_threads(functools.partial(function, **arrays))
            for name in fills:
                if isinstance(buffer := given[name], Tensor):
                    filled = as_tensor(arrays[name])
                    if not has_memory(buffer) or filled.data_ptr() != buffer.data_ptr():
                        buffer.detach().copy_(filled)
            return _as_tensors(result, next(iter(given.values())))

        return on_arrays

    return decorate


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one that is written on tensors. Like a compiled one, it ignores autograd and autocast."""

    @functools.wraps(function)
    def run(*args: object, **kwargs: object) -> Any:
        return _as_tensors(function(*args, **kwargs), next(iter((*args, *kwargs.values()))))

    return without_autocast(torch.no_grad()(run))


def check_buffer(name: str, buffer: object, result: Tensor) -> None:
    if not isinstance(buffer, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(buffer).__name__}")
    dtypes = [torch.float32 if t.dtype in HALVES else t.dtype for t in (buffer, result)]
    if dtypes[0] != dtypes[1]:
        raise TypeError(f"{name} must have dtype {TO_NUMPY[dtypes[1]]}, got {buffer.dtype}")


def fill_tensors(**buffers_and_results: tuple[Tensor, Tensor]) -> None:
    """Copies each result into the caller's tensor, once all of those are known to fit."""
    for name, (buffer, result) in buffers_and_results.items():
        check_buffer(name, buffer, result)
        check_shape(name, buffer.shape, *result.shape)
    for buffer, result in buffers_and_results.values():
        buffer.detach().copy_(result)


def fill_with_kept(suppress: Callable[..., Tensor], boxes: Tensor, keep: Tensor, iou: float) -> int:
    """For boxes that come ranked. Returns how many indices `keep` now starts with."""
    check_shape("keep", keep.shape, len(boxes))
    kept = suppress(boxes, boxes.new_zeros(len(boxes)), iou)  # ties keep the order
    fill_tensors(keep=(keep[: len(kept)], kept))
    return len(kept)
