"""The calls that differ between the versions of PyTorch, from 2.1 on."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

# A compiler needs each operator's shapes, and from 2.4 there is a public way to give them.
COMPILES = hasattr(torch.library, "register_fake")
BATCHES = hasattr(torch.library, "register_vmap")  # before 2.5, vmap loops itself, and warns
# From 2.8, the compiler can leave an operator that waits for the GPU out of its CUDA graphs.
WAITS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

if COMPILES:
    is_compiling = torch.compiler.is_compiling

    def is_autocast_on(on_gpu: bool) -> bool:
        return torch.is_autocast_enabled("cuda" if on_gpu else "cpu")
else:

    def is_compiling() -> bool:
        return False

    def is_autocast_on(on_gpu: bool) -> bool:
        return torch.is_autocast_enabled() if on_gpu else torch.is_autocast_cpu_enabled()


def is_exporting() -> bool:
    """To ONNX, by either exporter. Only the older one traces."""
    return (is_compiling() or torch.jit.is_tracing()) and torch.onnx.is_in_onnx_export()


def is_compiling_to_run() -> bool:
    """And not for any kind of export. Before 2.7 there is no telling them apart."""
    return (
        is_compiling()
        and hasattr(torch.compiler, "is_exporting")
        and not torch.compiler.is_exporting()
    )


def never_traced(function: Function) -> Function:
    """After a graph break the compiler traces each function that runs, and must not enter NumPy.

    ``torch.compiler.disable`` would import the compiler, which takes a second.
    """
    guarded = torch._disable_dynamo(lambda *args: function(*args))  # it takes no methods

    def run(*args: Any) -> Any:
        return (guarded if "torch._dynamo" in sys.modules else function)(*args)

    return cast(Function, run)


def traced_if_it_compiles(function: Function) -> Function:
    return function if COMPILES else never_traced(function)


def without_autocast(ours: Function) -> Function:
    """Extensions' kernels ignore it, so their results keep the features' dtype."""

    @functools.wraps(ours)
    def run(*args: Any, **kwargs: Any) -> Any:
        for device in ("cpu", "cuda"):
            if is_autocast_on(device == "cuda"):
                with torch.autocast(device, enabled=False):
                    return run(*args, **kwargs)
        return ours(*args, **kwargs)

    return cast(Function, run)
