"""Convolutions and losses, with mmcv's order of arguments, and attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc._core.checks import Ints, Real
from opsc._ops.losses.focal import Reduction
from opsc.torch._functions.derived import DERIVED

__all__ = [
    "carafe_naive",
    "deform_conv2d",
    "masked_conv2d",
    "multi_scale_deformable_attn",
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
    """`opsc.deform_conv2d`, with two more of mmcv's arguments.

    Parameters
    ----------
    bias : bool
        Must be False.
    im2col_step : int
        Has no effect.

    Examples
    --------
    >>> image, weight = torch.ones(2, 1, 1, 3, 3)
    >>> opsc.torch.deform_conv2d(image, torch.zeros(1, 18, 1, 1), weight)
    tensor([[[[9.]]]])
    """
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
    """`opsc.masked_conv2d`, with `padding` before `stride`.

    Parameters
    ----------
    features : Tensor, shape (N, C, H, W)
        The feature maps.

    Examples
    --------
    >>> image, mask = torch.ones(1, 1, 1, 2), torch.tensor([[[1, 0]]])
    >>> opsc.torch.masked_conv2d(image, mask, torch.full((1, 1, 1, 1), 3.0), None)
    tensor([[[[3., 0.]]]])
    """
    return DERIVED["masked_conv2d"](features, mask, weight, bias, stride, padding, dilation, groups)


def carafe_naive(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """mmcv's other name for `opsc.carafe`.

    Examples
    --------
    >>> opsc.torch.carafe_naive(torch.ones(1, 1, 4, 4), torch.ones(1, 9, 8, 8), 3, 1, 2).shape
    torch.Size([1, 1, 8, 8])
    """
    return DERIVED["carafe"](features, masks, kernel_size, group_size, scale_factor)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """`opsc.sigmoid_focal_loss`, with `weight` after `alpha`.

    Examples
    --------
    >>> opsc.torch.sigmoid_focal_loss(torch.zeros(1, 2), torch.tensor([1]))
    tensor(0.1733)
    """
    return DERIVED["sigmoid_focal_loss"](input, target, weight, gamma, alpha, reduction)


def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: Real = 2.0,
    alpha: Real = 0.25,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """`opsc.softmax_focal_loss`, with `weight` after `alpha`.

    Examples
    --------
    >>> opsc.torch.softmax_focal_loss(torch.zeros(1, 2), torch.tensor([1]))
    tensor(0.0433)
    """
    return DERIVED["softmax_focal_loss"](input, target, weight, gamma, alpha, reduction)


def _holds_tensors(listed: Any) -> bool:
    return (
        any(map(_holds_tensors, listed))
        if isinstance(listed, list | tuple)
        else isinstance(listed, Tensor)
    )


def _as_tensor(listed: Any, like: Any) -> Any:
    """A tracer gives sizes as tensors, which must not become constants."""
    if not isinstance(listed, list | tuple) or not isinstance(like, Tensor):
        return listed
    if not _holds_tensors(listed):
        return torch.tensor(listed, device=like.device)
    return torch.stack(
        [torch.as_tensor(_as_tensor(item, like), device=like.device) for item in listed]
    )


def multi_scale_deformable_attn(
    value: Tensor,
    spatial_shapes: Tensor | Sequence[Sequence[int]],
    level_start_index: Tensor | Sequence[int] | None,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    *,
    points_per_level: Sequence[int] | None = None,
) -> Tensor:
    """`opsc.multi_scale_deformable_attn`, whose levels may be tensors or lists.

    A list is copied to the device in each call, which a CUDA graph cannot capture.

    Examples
    --------
    >>> value, shapes = torch.tensor([2.0, 4, 10]).reshape(1, 3, 1, 1), [(1, 2), (1, 1)]
    >>> where, weights = torch.full((1, 1, 1, 3, 2), 0.5), torch.ones(1, 1, 1, 3)
    >>> arrays = value, shapes, None, where, weights
    >>> opsc.torch.multi_scale_deformable_attn(*arrays, points_per_level=[2, 1])
    tensor([[[16.]]])
    """
    levels = _as_tensor(spatial_shapes, value), _as_tensor(level_start_index, value)
    return DERIVED["multi_scale_deformable_attn"](
        value, *levels, sampling_locations, attention_weights, points_per_level=points_per_level
    )
