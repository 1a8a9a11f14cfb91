"""The kinds of replacement. Each makes one function out of ours and mmcv's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

from opsc.torch._apply import is_eager
from opsc.torch._versions import is_exporting, without_autocast

Function: TypeAlias = Callable[..., Any]


takes_cuda = False  # set by install(): this mmcv has no CUDA kernels, or the user prefers ours


def serves(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu or (takes_cuda and tensor.is_cuda)


def in_dtype_of(given: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """mmcv's results have the dtype of an input, but integers would cut off their fractions."""
    return result.to(given.dtype) if given.is_floating_point() else result


def is_tracing_for_onnx() -> bool:
    """The older exporter takes its nodes from mmcv's autograd functions."""
    return torch.jit.is_tracing() and is_exporting()


class Around(NamedTuple):
    """A replacement that receives mmcv's own function as its first argument."""

    function: Function

    def made(self, theirs: Function) -> Function:
        return functools.wraps(theirs)(functools.partial(self.function, theirs))


class Faster(NamedTuple):
    """Replaces plain PyTorch. That still runs for ONNX, and for what opsc refuses."""

    function: Function
    in_graphs: bool = True  # False if it refuses some values, which a graph sees only as it runs
    on_gpu: bool = False  # True if it has kernels there, and mmcv would not reach them itself

    def made(self, theirs: Function) -> Function:
        @functools.wraps(theirs)
        def run(*args: Any, **kwargs: Any) -> Any:
            if not is_exporting() and (self.in_graphs or is_eager([])):
                try:
                    return self.function(*args, **kwargs)
                except (TypeError, ValueError):
                    pass
            return theirs(*args, **kwargs)

        return run


class Applied(NamedTuple):
    """A replacement for the ``apply`` of one of mmcv's autograd functions, and for its alias."""

    function: Function

    def made(self, theirs: Any) -> Function:
        ours, their_class = without_autocast(self.function), theirs.__self__
        forward = staticmethod(lambda ctx, *args: ours(*args))
        with_their_node: Any = type(their_class.__name__, (their_class,), {"forward": forward})

        def run(*args: Any, **kwargs: Any) -> Any:
            has_node = is_tracing_for_onnx() and hasattr(their_class, "symbolic")
            return (with_their_node.apply if has_node else ours)(*args, **kwargs)

        return run


class Plain(NamedTuple):
    """For a function that has plain PyTorch beside its CUDA kernel, which opsc lacks.

    The replacement receives mmcv's own function first, and runs only if mmcv lacks that kernel too.
    """

    function: Function

    def made(self, theirs: Function) -> Function:
        return Around(self.function).made(theirs)


Replacement: TypeAlias = Function | Around | Faster | Applied | Plain
