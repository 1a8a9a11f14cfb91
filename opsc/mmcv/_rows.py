"""The kinds of replacement. Each makes a function for CPU tensors out of ours and mmcv's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

from opsc.torch._apply import is_eager
from opsc.torch._versions import is_autocast_on, is_exporting

Function: TypeAlias = Callable[..., Any]


def without_autocast(ours: Function) -> Function:
    """mmcv's kernels ignore it, so their results keep the features' dtype."""

    @functools.wraps(ours)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not is_autocast_on():
            return ours(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            return ours(*args, **kwargs)

    return run


def is_tracing_for_onnx() -> bool:
    """The older exporter takes its nodes from mmcv's autograd functions."""
    return torch.jit.is_tracing() and is_exporting()


class Around(NamedTuple):
    """A replacement that receives mmcv's own function as its first argument."""

    function: Function

    def made(self, theirs: Function) -> Function:
        return functools.wraps(theirs)(functools.partial(self.function, theirs))


class Faster(NamedTuple):
    """Replaces plain PyTorch, which still runs for ONNX and for any call that opsc refuses."""

    function: Function
    in_graphs: bool = True  # False if it refuses some values, which a graph sees only as it runs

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


Replacement: TypeAlias = Function | Around | Faster | Applied
