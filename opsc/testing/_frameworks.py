"""Hands a candidate its own library's arrays, and reads those that it returns."""

import contextlib
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsc._core.checks import Array, choice
from opsc._core.messages import shown
from opsc.testing._compare import TOLERANCES


def name_of(dtype: Any) -> str:
    return str(np.dtype(dtype) if isinstance(dtype, type) else dtype).removeprefix("torch.")


def read(value: Any) -> tuple[Array, str]:
    """The values, and the name of their dtype."""
    is_tensor = isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
    if is_tensor:
        tensor, name = value.detach().cpu(), name_of(value.dtype)
        return (tensor.float() if name == "bfloat16" else tensor).numpy(), name
    is_cupy = isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))
    array = np.asarray(value.get() if is_cupy else value)
    name = array.dtype.name
    return array.astype(np.float32) if name == "bfloat16" else array, name


class NumPy:
    """`dtype` is the name of the floats' dtype, or None to keep each array's."""

    has_autograd = False

    def __init__(self, device: Any, dtype: str | None) -> None:
        self.device, self.dtype = device, dtype

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def given(self, array: Array) -> Any:
        """A copy for the candidate."""
        return np.array(array, self.dtype if array.dtype.kind == "f" else None)

    def rounded(self, array: Array) -> Array:
        """The values of that copy, for the reference."""
        return read(self.given(array))[0] if self.dtype else array

    def gradients(self, outputs: Sequence[Any], inputs: Sequence[Any], grads: Sequence[Any]) -> Any:
        raise NotImplementedError


class CuPy(NumPy):
    def current(self) -> contextlib.AbstractContextManager[Any]:
        cupy = importlib.import_module("cupy")
        return cupy.cuda.Device(getattr(self.device, "id", self.device))

    def given(self, array: Array) -> Any:
        return importlib.import_module("cupy").asarray(super().given(array))


class PyTorch(NumPy):
    has_autograd = True

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """Triton launches on the current device."""
        torch = importlib.import_module("torch")
        device = torch.device("cpu" if self.device is None else self.device)
        return torch.cuda.device(device) if device.type == "cuda" else super().current()

    def given(self, array: Array) -> Any:
        torch = importlib.import_module("torch")
        dtype = getattr(torch, self.dtype) if self.dtype and array.dtype.kind == "f" else None
        return torch.tensor(np.array(array, order="C"), dtype=dtype, device=self.device)

    def gradients(self, outputs: Sequence[Any], inputs: Sequence[Any], grads: Sequence[Any]) -> Any:
        """An input that no output depends on gets None."""
        torch = importlib.import_module("torch")
        live = [(y, g.to(y)) for y, g in zip(outputs, grads) if getattr(y, "requires_grad", False)]
        if not live:
            return [None] * len(inputs)
        results, upstream = zip(*live)
        return torch.autograd.grad(results, inputs, upstream, allow_unused=True)


def framework_of(name: object, device: Any, dtype: Any) -> NumPy:
    kind = choice("framework", name, {"numpy": NumPy, "torch": PyTorch, "cupy": CuPy})
    floats = None if dtype is None else name_of(dtype)
    if floats is not None and floats not in TOLERANCES:
        raise ValueError(f"dtype must be one of {', '.join(TOLERANCES)}, got {shown(dtype)}")
    if floats == "bfloat16" and kind is not PyTorch:
        raise ValueError("dtype may be bfloat16 only with framework='torch'")
    if device is not None and kind is NumPy:
        raise ValueError("device needs framework='torch' or framework='cupy'")
    return kind(device, floats)
