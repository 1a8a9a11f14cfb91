"""Deformable-DETR's ``MultiScaleDeformableAttention``."""

import torch
from torch import Tensor

from opsc.torch._attention import attend, gradients


@torch.no_grad()
def ms_deform_attn_forward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    im2col_step: object,
) -> Tensor:
    levels = spatial_shapes, level_start_index
    return attend(value, *levels, sampling_loc, attn_weight)


def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    grad_output: Tensor,
    im2col_step: object,
) -> list[Tensor]:
    arrays = value, spatial_shapes, level_start_index, sampling_loc, attn_weight
    return gradients(grad_output, *arrays)
