"""Deformable attention, in mmcv's plain PyTorch form and in its extension's."""

from typing import Any

import torch
from torch import Tensor

import opsc.torch
from opsc.torch._attention import attend, gradients
from opsc.torch._buffers import fill_tensors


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
    fill_tensors(
        grad_value=(grad_value, results[0]),
        grad_sampling_loc=(grad_sampling_loc, results[1]),
        grad_attn_weight=(grad_attn_weight, results[2]),
    )
