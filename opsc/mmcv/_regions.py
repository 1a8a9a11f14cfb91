"""mmcv's poolings of regions, which take any negative number of samples for the adaptive one."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

import opsc.torch
from opsc.mmcv._rows import in_dtype_of
from opsc.torch._versions import is_compiling, without_autocast

_align_features = without_autocast(opsc.torch.rotated_feature_align)


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: Any = "avg",
    aligned: bool = True,
) -> Tensor:
    options = spatial_scale, max(sampling_ratio, 0), pool_mode, bool(aligned)
    return opsc.torch.roi_align(input, rois, output_size, *options)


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


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: Any,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    options = spatial_scale, max(sampling_ratio, 0), bool(aligned), bool(clockwise)
    return opsc.torch.roi_align_rotated(input, rois, output_size, *options)


def bezier_align(
    input: Tensor,
    beziers: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
) -> Tensor:
    options = spatial_scale, max(sampling_ratio, 0), bool(aligned)
    return opsc.torch.bezier_align(input, beziers, output_size, *options)


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: Any,
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    options = spatial_scale, max(num_samples, 0), num_orientations, bool(clockwise)
    return opsc.torch.riroi_align_rotated(features, rois, out_size, *options)


# In mmcv the next three call their class's ``apply``, which torch.compile goes around.
def roi_align_rotated_forward(self: Any, input: Tensor, rois: Tensor) -> Tensor:
    options = self.spatial_scale, self.sampling_ratio, self.aligned, self.clockwise
    return sys.modules["mmcv.ops"].roi_align_rotated(input, rois, self.output_size, *options)


def riroi_align_rotated_forward(self: Any, features: Tensor, rois: Tensor) -> Tensor:
    options = self.spatial_scale, self.num_samples, self.num_orientations, self.clockwise
    return sys.modules["mmcv.ops"].riroi_align_rotated(features, rois, self.out_size, *options)


def rotated_feature_align(theirs: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return (_align_features if is_compiling() else theirs)(*args, **kwargs)
