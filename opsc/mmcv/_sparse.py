"""mmcv's sparse layers. Their tensors are not PyTorch's, so these choose the device themselves."""

import sys
from collections.abc import Callable
from typing import Any

from opsc.torch import _sparse


def convolve(theirs: Callable[..., Any], self: Any, input: Any) -> Any:
    """Cylinder3D shares keys among unlike kernels, and its weights depend on what that gives."""
    if not input.features.is_cpu:
        return theirs(self, input)
    return _sparse.convolve(self, input, strict=False)


def max_pool(theirs: Callable[..., Any], self: Any, input: Any) -> Any:
    return (_sparse.max_pool if input.features.is_cpu else theirs)(self, input)


def dense(theirs: Callable[..., Any], self: Any, channels_first: bool = True) -> Any:
    is_ours = self.features.is_cpu and self.features.is_floating_point()
    return (_sparse.dense if is_ours else theirs)(self, channels_first)


def fused(theirs: Callable[..., Any], self: Any) -> Any:
    """mmcv's folds wrongly, on any device."""
    ops: Any = sys.modules["mmcv.ops"]
    layers = _sparse.fused(self._modules.values(), ops.sparse_conv.SparseConvolution)
    return ops.SparseSequential(*layers)
