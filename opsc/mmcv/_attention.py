"""Deformable attention, in mmcv's plain PyTorch form and in its extension's."""

from typing import Any

import torch
from torch import Tensor

import opsc
import opsc.torch
from opsc._core.arrays import fill
from opsc.mmcv._rows import in_dtype_of


def deformable_attention(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    shapes = value_spatial_shapes
    if not isinstance(shapes, Tensor):
        shapes = torch.stack([torch.as_tensor(shape) for shape in shapes])
    return opsc.torch.multi_scale_deformable_attn(
        value, shapes, None, sampling_locations, attention_weights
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
    points = sampling_locations, attention_weights
    return in_dtype_of(value, opsc.torch.multi_scale_deformable_attn(value, *levels, *points))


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
    fill(**{name: (buffer, result) for (name, buffer), result in zip(buffers.items(), results)})
