"""mmcv's sparse layers. Their tensors are not PyTorch's, so these choose the device themselves."""

import sys
from collections.abc import Callable
from typing import Any

from opsc.mmcv._rows import serves
from opsc.torch import _sparse
from opsc.torch._versions import without_autocast


def convolve(theirs: Callable[..., Any], self: Any, input: Any) -> Any:
    """Cylinder3D shares keys among unlike kernels, and its weights depend on what that gives."""
    if not serves(input.features):
        return theirs(self, input)
    return _sparse.convolve(self, input, strict=False)


@without_autocast
def max_pool(theirs: Callable[..., Any], self: Any, input: Any) -> Any:
    return (_sparse.max_pool if serves(input.features) else theirs)(self, input)


@without_autocast
def dense(self: Any, channels_first: bool = True) -> Any:
    if not (self.features.is_floating_point() and serves(self.features)):
        raise TypeError("the kernel takes floats, on a device that opsc serves")
    sites = self.indices.long() if self.indices.is_floating_point() else self.indices
    return _sparse.dense_of(
        self.features, sites, self.spatial_shape, self.batch_size, channels_first
    )


def fused(theirs: Callable[..., Any], self: Any) -> Any:
    """mmcv's folds wrongly, on any device."""
    ops: Any = sys.modules["mmcv.ops"]
    layers = _sparse.fused(self._modules.values(), ops.sparse_conv.SparseConvolution)
    return ops.SparseSequential(*layers)
