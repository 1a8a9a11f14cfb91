"""mmcv's layers for images, with the liberties that trained models take with them."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import opsc
import opsc.torch
from opsc._core.checks import check_shape
from opsc._ops.convolution.deform_conv import Convolution
from opsc.mmcv._extension import is_exporting


def with_constant(function: Callable[..., Tensor], position: int) -> Callable[..., Tensor]:
    """mmcv gives no gradient to the `weight`, which is at this position."""

    def constant(value: Any) -> Any:
        return value.detach() if isinstance(value, Tensor) else value

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        named = {key: constant(a) if key == "weight" else a for key, a in kwargs.items()}
        return function(*[constant(a) if i == position else a for i, a in enumerate(args)], **named)

    return call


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


def deform_roi_pool(input: Tensor, rois: Tensor, offset: Tensor | None, *options: Any) -> Tensor:
    absent = offset is None or offset.shape == (0,)
    return opsc.torch.deform_roi_pool(input, rois, None if absent else offset, *options)


def deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return opsc.torch.deform_conv2d(input.type_as(offset), offset, weight.type_as(offset), *options)


def _prefix(tensor: Tensor, *shape: int) -> Tensor:
    """mmcv reads the start of each image's memory as if it had this shape.

    DyHead passes a finer level's offsets, and its weights were trained on what that gives.
    """
    size = math.prod(shape)
    oversized = tensor.shape[1:] != shape and math.prod(tensor.shape[1:]) >= size
    return tensor.flatten(1)[:, :size].unflatten(1, shape) if oversized else tensor


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    options = stride, padding, dilation, groups, deform_groups
    sizes = Convolution.parse(*options).output_shape(input.shape, weight.shape)[2:]
    points = deform_groups * weight.shape[2] * weight.shape[3]
    return opsc.torch.modulated_deform_conv2d(
        input.type_as(offset),
        _prefix(offset, 2 * points, *sizes),
        _prefix(mask, points, *sizes).type_as(offset),
        weight.type_as(offset),
        bias if bias is None else bias.type_as(offset),
        *options,
    )


def masked_conv2d_forward(
    theirs: Callable[..., Tensor], self: Any, *args: Any, **kwargs: Any
) -> Tensor:
    """mmcv's drops the stride, the dilation and the groups."""
    return (theirs if is_exporting() else opsc.torch.MaskedConv2d.forward)(self, *args, **kwargs)


def deformable_attention(
    theirs: Callable[..., Tensor],
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    if is_exporting():
        return theirs(value, value_spatial_shapes, sampling_locations, attention_weights)
    shapes = torch.as_tensor(value_spatial_shapes)
    return opsc.torch.multi_scale_deformable_attn(
        value, shapes, None, sampling_locations, attention_weights
    )


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: object,
) -> Tensor:
    levels = value_spatial_shapes, value_level_start_index
    with torch.no_grad():
        return opsc.torch.multi_scale_deformable_attn(
            value, *levels, sampling_locations, attention_weights
        )


def ms_deform_attn_backward(
    value: Any,
    value_spatial_shapes: Any,
    value_level_start_index: Any,
    sampling_locations: Any,
    attention_weights: Any,
    grad_output: Any,
    grad_value: Any,
    grad_sampling_loc: Any,
    grad_attn_weight: Any,
    im2col_step: object,
) -> None:
    """On arrays."""
    arrays = (
        value,
        value_spatial_shapes,
        value_level_start_index,
        sampling_locations,
        attention_weights,
    )
    buffers = {
        "grad_value": grad_value,
        "grad_sampling_loc": grad_sampling_loc,
        "grad_attn_weight": grad_attn_weight,
    }
    results = opsc.multi_scale_deformable_attn_backward(grad_output, *arrays)
    for (name, buffer), result in zip(buffers.items(), results):
        check_shape(name, buffer.shape, *result.shape)
    for buffer, result in zip(buffers.values(), results):
        buffer[...] = result


def mmdet_focal_loss(
    theirs: Callable[..., Tensor],
    self: Any,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    avg_factor: Any = None,
    reduction_override: str | None = None,
) -> Tensor:
    """mmdet calls mmcv's kernel only on a GPU."""
    reduction = reduction_override or self.reduction
    if (
        self.activated
        or (pred.ndim, target.ndim) != (2, 1)
        or reduction not in ("none", "mean", "sum")
    ):
        return theirs(self, pred, target, weight, avg_factor, reduction_override)
    on_the_kernel = sys.modules[theirs.__module__].sigmoid_focal_loss
    return self.loss_weight * on_the_kernel(
        pred, target, weight, self.gamma, self.alpha, reduction, avg_factor
    )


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


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """mmcv's has no autograd, and its callers apply the gradient themselves."""
    return opsc.torch.convex_giou(pointsets.detach(), polygons)
