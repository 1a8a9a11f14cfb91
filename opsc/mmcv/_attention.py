"""Deformable attention, in mmcv's plain PyTorch form and in its extension's."""

from typing import Any

import torch
from torch import Tensor

import opsc.torch
from opsc._core.checks import check_shape
from opsc.torch._attention import attend, gradients


def deformable_attention(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    shapes = value_spatial_shapes
    if not isinstance(shapes, Tensor):
        shapes = torch.stack([torch.as_tensor(shape) for shape in shapes])
    return opsc.torch.multi_scale_deformable_attn(
        value, shapes.to(value.device), None, sampling_locations, attention_weights
    )


def attention_function(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: object = None,
) -> Tensor:
    """What mmcv's module calls on a GPU. The result has the dtype of `value`, as there."""
    levels = value_spatial_shapes, value_level_start_index
    return attend(value, *levels, sampling_locations, attention_weights)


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
        return attend(value, *levels, sampling_locations, attention_weights)


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: object,
) -> None:
    levels = value_spatial_shapes, value_level_start_index
    results = gradients(grad_output, value, *levels, sampling_locations, attention_weights)
    buffers = grad_value, grad_sampling_loc, grad_attn_weight
    names = "grad_value", "grad_sampling_loc", "grad_attn_weight"
    for name, buffer, result in zip(names, buffers, results):
        check_shape(name, buffer.shape, *result.shape)
        if buffer.dtype != result.dtype:
            raise TypeError(f"{name} must have dtype {result.dtype}, got {buffer.dtype}")
    for buffer, result in zip(buffers, results):
        buffer.detach().copy_(result)
