"""Deformable attention, in mmcv's plain PyTorch form and in its extension's."""

from typing import Any

from torch import Tensor

import opsc.torch
from opsc.torch import _attention
from opsc.torch._buffers import fill_tensors


def deformable_attention(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    given = value_spatial_shapes
    shapes = given.to(value.device) if isinstance(given, Tensor) else [*map(tuple, given)]
    return opsc.torch.multi_scale_deformable_attn(
        value, shapes, None, sampling_locations, attention_weights
    )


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
    tensors = value, *levels, sampling_locations, attention_weights
    results = _attention.ms_deform_attn_backward(*tensors, grad_output, im2col_step)
    fill_tensors(
        grad_value=(grad_value, results[0]),
        grad_sampling_loc=(grad_sampling_loc, results[1]),
        grad_attn_weight=(grad_attn_weight, results[2]),
    )
