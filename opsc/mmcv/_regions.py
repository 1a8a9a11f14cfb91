"""mmcv's poolings of regions, which take any negative number of samples for the adaptive one."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

import opsc.torch
from opsc.mmcv._rows import in_dtype_of
from opsc.torch._versions import is_compiling, without_autocast

_align_features = without_autocast(opsc.torch.rotated_feature_align)


def _eased(name: str, value: Any) -> Any:
    if name in ("sampling_ratio", "num_samples"):
        return max(value, 0)
    return bool(value) if name in ("aligned", "clockwise") else value


def _lenient(ours: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """It also takes any number for a flag."""
    names = list(inspect.signature(ours).parameters)

    @functools.wraps(ours, assigned=["__name__", "__qualname__"])
    def run(*args: Any, **kwargs: Any) -> Tensor:
        eased = [_eased(name, value) for name, value in zip(names, args)]
        return ours(*eased, *args[len(eased) :], **{k: _eased(k, v) for k, v in kwargs.items()})

    return run


roi_align = _lenient(opsc.torch.roi_align)
roi_align_rotated = _lenient(opsc.torch.roi_align_rotated)
riroi_align_rotated = _lenient(opsc.torch.riroi_align_rotated)
bezier_align = _lenient(opsc.torch.bezier_align)


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    absent = offset is None or offset.shape == (0,)
    options = output_size, spatial_scale, max(int(sampling_ratio), 0), gamma
    pooled = opsc.torch.deform_roi_pool(input, rois, None if absent else offset, *options)
    return in_dtype_of(input, pooled)


def pack_forward(theirs: Callable[..., Tensor], self: Any, input: Tensor, rois: Tensor) -> Tensor:
    """Without RoIs, the weights get a gradient of 0, which distributed training waits for."""
    if rois.shape[0]:
        return theirs(self, input, rois)
    zero = sum(parameter[:0].sum() for parameter in self.parameters())
    return (deform_roi_pool(input, rois, None, self.output_size) + zero).to(input.dtype)


def prroi_pool(
    features: Tensor, rois: Tensor, output_size: Any, spatial_scale: float = 1.0
) -> Tensor:
    return in_dtype_of(features, opsc.torch.prroi_pool(features, rois, output_size, spatial_scale))


# In mmcv the next three call their class's ``apply``, which torch.compile goes around.
def roi_align_rotated_forward(self: Any, input: Tensor, rois: Tensor) -> Tensor:
    options = self.spatial_scale, self.sampling_ratio, self.aligned, self.clockwise
    return sys.modules["mmcv.ops"].roi_align_rotated(input, rois, self.output_size, *options)


def riroi_align_rotated_forward(self: Any, features: Tensor, rois: Tensor) -> Tensor:
    options = self.spatial_scale, self.num_samples, self.num_orientations, self.clockwise
    return sys.modules["mmcv.ops"].riroi_align_rotated(features, rois, self.out_size, *options)


def rotated_feature_align(theirs: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return (_align_features if is_compiling() else theirs)(*args, **kwargs)
