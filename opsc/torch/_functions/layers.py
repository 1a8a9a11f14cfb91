"""Convolutions and losses, with mmcv's order of arguments."""

from __future__ import annotations

from torch import Tensor

from opsc._core.checks import Ints, Real
from opsc._ops.losses.focal import Reduction
from opsc.torch._functions.derived import DERIVED

__all__ = [
    "carafe_naive",
    "deform_conv2d",
    "masked_conv2d",
    "sigmoid_focal_loss",
    "softmax_focal_loss",
]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """`opsc.deform_conv2d`. As in mmcv there is no `bias`. `im2col_step` has no effect."""
    if bias is not False:
        raise ValueError("bias must be False: modulated_deform_conv2d takes one, with mask=None")
    return DERIVED["deform_conv2d"](
        input, offset, weight, stride, padding, dilation, groups, deform_groups
    )


def masked_conv2d(
    features: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Ints = 0,
    stride: Ints = 1,
    *,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """`opsc.masked_conv2d`, with `padding` before `stride`."""
    return DERIVED["masked_conv2d"](features, mask, weight, bias, stride, padding, dilation, groups)


def carafe_naive(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """mmcv's other name for `carafe`."""
    return DERIVED["carafe"](features, masks, kernel_size, group_size, scale_factor)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """`opsc.sigmoid_focal_loss`, with `weight` after `alpha`."""
    return DERIVED["sigmoid_focal_loss"](input, target, weight, gamma, alpha, reduction)


def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """`opsc.softmax_focal_loss`, with `weight` after `alpha`."""
    return DERIVED["softmax_focal_loss"](input, target, weight, gamma, alpha, reduction)
