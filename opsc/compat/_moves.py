"""The copies that a move between the host and a GPU would make, for `_cuda.py`.

Scripts rely on them, as when ``.cpu()`` takes a snapshot. Where a tensor would be is seldom known,
so a move to a named device copies it, unless it is known to be there already.
"""

import contextlib
import numbers
from typing import Any

import torch
from torch import Tensor

# Told apart by identity alone, so that `tensor.device == device` holds as it would on a GPU.
HOST, GPU = torch.device("cpu"), torch.device("cpu")

_is_compiling = getattr(torch.compiler, "is_compiling", lambda: False)


def named(device: Any) -> Any:
    """`HOST` or `GPU` for what names one, and otherwise the argument. A bare number is a GPU's."""
    if isinstance(device, str) and device == "cpu":
        return HOST
    is_cuda = (isinstance(device, numbers.Integral) and not isinstance(device, bool)) or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )
    return GPU if is_cuda else device


def _storage(tensor: Any) -> Any:
    """None for sparse, lazy, batched and traced tensors, which have no memory to ask for."""
    if not _is_compiling() and type(tensor) in (Tensor, torch.nn.Parameter):
        with contextlib.suppress(RuntimeError):
            return tensor.untyped_storage()
    return None


def is_on_gpu(tensor: Any) -> bool:
    return hasattr(_storage(tensor), "_opsc_is_on_gpu")


def arrived(tensor: Any, device: Any) -> Any:
    """The mark is on the memory, so that views and parameters share it, and files do not."""
    if device is GPU and (storage := _storage(tensor)) is not None:
        storage._opsc_is_on_gpu = True
    return tensor


def must_copy(source: Any, device: Any) -> bool:
    if device is GPU:
        return not is_on_gpu(source)
    if device is not HOST or not isinstance(source, Tensor):
        return False
    # A copy would cut a host's tensor off from the processes that share it.
    storage = _storage(source)
    return storage is None or is_on_gpu(source) or not storage.is_shared()


def moved(source: Any, converted: Any, device: Any) -> Any:
    """`converted` is what the call gives on the CPU, where only a new dtype is sure to copy."""
    if isinstance(source, Tensor) and must_copy(source, device) and converted.dtype == source.dtype:
        converted = converted.to(copy=True)
    return arrived(converted, device)
