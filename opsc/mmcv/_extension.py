"""`opsc.ext` on tensors, for mmcv's own autograd functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import opsc.torch
from opsc.torch._tensors import has_memory


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """An entry point of `opsc.ext`, which fills tensors through their NumPy views."""

    def view(value: object) -> object:
        if not isinstance(value, Tensor):
            return value
        if not value.is_cpu:
            raise ValueError(f"{function.__name__} needs CPU tensors, got one on {value.device}")
        if value.is_neg() or not has_memory(value):  # such as a gradient known to be zero
            value = torch.empty(value.shape, dtype=value.dtype).copy_(value)
        return value.detach().numpy()  # not DLPack, whose views are read-only in older NumPy

    def entry_point(*args: object, **kwargs: object) -> object:
        result = function(*map(view, args), **{key: view(value) for key, value in kwargs.items()})
        return None if result is None else torch.from_numpy(result)

    return entry_point


def is_exporting() -> bool:
    """ONNX export needs mmcv's own functions, which name the nodes that runtimes know."""
    return torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()


def psa_mask_forward(theirs: Callable[..., Tensor], self: Any, input: Tensor) -> Tensor:
    return (theirs if is_exporting() else opsc.torch.PSAMask.forward)(self, input)
