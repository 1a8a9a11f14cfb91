"""Deformable attention as the compiled extensions have it: with a result of the values' dtype."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc._ops.attention.deformable import AttentionOfHalves, DeformableAttention
from opsc.torch import _apply
from opsc.torch._device import HALVES
from opsc.torch._versions import without_autocast

_PLAIN, _OF_HALVES = DeformableAttention(), AttentionOfHalves()


def _operator(tensors: Sequence[Any]) -> DeformableAttention:
    value, _, _, *points = [getattr(tensor, "dtype", None) for tensor in tensors]
    is_mixed = value in HALVES and points == [torch.float32] * 2
    return _OF_HALVES if is_mixed and tensors[0].is_cuda else _PLAIN


@without_autocast
def attend(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: object = None,
) -> Tensor:
    levels = value_spatial_shapes, value_level_start_index
    tensors = [value, *levels, sampling_locations, attention_weights]
    output = _apply.apply(_operator(tensors), tensors)
    return output.to(value.dtype) if value.is_floating_point() else output


ms_deform_attn_forward = torch.no_grad()(attend)


@without_autocast
def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    grad_output: Tensor,
    im2col_step: object,
) -> list[Tensor]:
    """The gradients of the value, the locations and the weights."""
    tensors = [value, spatial_shapes, level_start_index, sampling_loc, attn_weight]
    return _apply.gradients(_operator(tensors), grad_output, tensors)
