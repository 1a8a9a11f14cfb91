"""`opsc.ext` on tensors, for mmcv's own autograd functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import opsc.torch


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """An entry point of `opsc.ext`, which fills tensors through their NumPy views."""

    def view(value: object) -> object:
        if not isinstance(value, Tensor):
            return value
        if not value.is_cpu:
            raise ValueError(f"{function.__name__} needs CPU tensors, got one on {value.device}")
        # Not DLPack, whose views are read-only in older NumPy. `force` copies only a lazy tensor,
        # such as a gradient that is known to be zero.
        return value.numpy(force=True)

    def entry_point(*args: object, **kwargs: object) -> object:
        result = function(*map(view, args), **{key: view(value) for key, value in kwargs.items()})
        return None if result is None else torch.from_numpy(result)

    return entry_point


def psa_mask_forward(theirs: Callable[..., Tensor], self: Any, input: Tensor) -> Tensor:
    """ONNX export needs mmcv's own function, which names the node that runtimes know."""
    exporting = torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()  # type: ignore[attr-defined]
    return (theirs if exporting else opsc.torch.PSAMask.forward)(self, input)
