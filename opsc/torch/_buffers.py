"""Functions on arrays as the entry points of a compiled extension, which take and fill tensors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsc.torch._tensors import has_memory, on_torchs_threads

_NARROW = torch.float16, torch.bfloat16


def _as_array(name: str, value: object) -> object:
    if not isinstance(value, Tensor):
        return value
    if not value.is_cpu:
        raise ValueError(f"{name} must be on the CPU, got a tensor on {value.device}")
    dtype = torch.float32 if value.dtype in _NARROW else value.dtype
    # A gradient that is known to be zero has no memory.
    if dtype != value.dtype or value.is_neg() or not has_memory(value):
        value = torch.empty(value.shape, dtype=dtype, device="cpu").copy_(value.detach())
    return value.detach().numpy()  # not DLPack, whose views are read-only in older NumPy


def _as_tensors(result: Any, first: Any) -> Any:
    if isinstance(result, tuple | list):
        return [_as_tensors(part, first) for part in result]
    if not isinstance(result, np.ndarray):
        return result
    tensor = torch.from_numpy(np.ascontiguousarray(result))
    is_narrow = tensor.is_floating_point() and getattr(first, "dtype", None) in _NARROW
    return tensor.to(first.dtype) if is_narrow else tensor


def on_tensors(*fills: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`fills` names the tensors that the function writes to. Half precision goes as float32."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def entry_point(*args: object, **kwargs: object) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            arrays: dict[str, Any] = {name: _as_array(name, value) for name, value in given.items()}
            result = on_torchs_threads(functools.partial(function, **arrays))
            for name in fills:
                if isinstance(given[name], Tensor):  # this is free if the array is a view of it
                    given[name].detach().copy_(torch.from_numpy(arrays[name]))
            return _as_tensors(result, next(iter(given.values())))

        return entry_point

    return decorate
