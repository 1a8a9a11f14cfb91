"""`opsc.ext` on tensors, for mmcv's own autograd functions."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opsc.torch._tensors import has_memory


def on_tensors(function: Callable[..., Any], *fills: str) -> Callable[..., Any]:
    """An entry point on arrays, which `fills` these tensors. Half precision goes as float32."""
    signature = inspect.signature(function)

    def as_array(value: object) -> object:
        if not isinstance(value, Tensor):
            return value
        if not value.is_cpu:
            raise ValueError(f"{function.__name__} needs CPU tensors, got one on {value.device}")
        dtype = torch.float32 if value.dtype in (torch.float16, torch.bfloat16) else value.dtype
        # A gradient that is known to be zero has no memory.
        if dtype != value.dtype or value.is_neg() or not has_memory(value):
            value = torch.empty(value.shape, dtype=dtype).copy_(value)
        return value.detach().numpy()  # not DLPack, whose views are read-only in older NumPy

    def entry_point(*args: object, **kwargs: object) -> object:
        given = signature.bind(*args, **kwargs).arguments
        arrays: dict[str, Any] = {name: as_array(value) for name, value in given.items()}
        result = function(**arrays)
        for name in fills:
            if isinstance(given[name], Tensor):  # this does nothing if the array is a view of it
                given[name].detach().copy_(torch.from_numpy(arrays[name]))
        return None if result is None else torch.from_numpy(result)

    return entry_point
