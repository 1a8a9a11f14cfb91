"""Sampling at rotated boxes, with the faults that weights trained with mmcv depend on."""

from __future__ import annotations

from torch import Tensor

from opsc._core.checks import Ints, Real
from opsc.torch._functions.derived import DERIVED

__all__ = ["riroi_align_rotated", "rotated_feature_align"]


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: Ints,
    spatial_scale: Real = 1.0,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
    *,
    like_mmcv: bool = True,
) -> Tensor:
    """`opsc.riroi_align_rotated`, by default like mmcv's.

    Examples
    --------
    >>> features, rois = torch.ones(1, 8, 4, 4), torch.tensor([[0.0, 2, 2, 2, 2, 0]])
    >>> opsc.torch.riroi_align_rotated(features, rois, 2).shape
    torch.Size([1, 8, 2, 2])
    """
    options = out_size, spatial_scale, num_samples, num_orientations, clockwise
    return DERIVED["riroi_align_rotated"](features, rois, *options, like_mmcv=like_mmcv)


def rotated_feature_align(
    features: Tensor,
    best_rbboxes: Tensor,
    spatial_scale: Real = 0.125,
    points: int = 1,
    *,
    like_mmcv: bool = True,
) -> Tensor:
    """`opsc.rotated_feature_align`, by default like mmcv's.

    Examples
    --------
    >>> features, boxes = torch.tensor([[[[10.0, 20]]]]), torch.tensor([[0.0, 1, 1, 1, 0]] * 2)
    >>> opsc.torch.rotated_feature_align(features, boxes, 1.0)
    tensor([[[[30., 40.]]]])
    """
    arguments = features, best_rbboxes, spatial_scale, points
    return DERIVED["rotated_feature_align"](*arguments, like_mmcv=like_mmcv)
