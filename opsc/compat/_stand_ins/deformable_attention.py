"""Deformable-DETR's ``MultiScaleDeformableAttention``."""

import opsc
from opsc._core.checks import Array
from opsc.torch._buffers import on_tensors


@on_tensors()
def ms_deform_attn_forward(
    value: Array,
    spatial_shapes: Array,
    level_start_index: Array,
    sampling_loc: Array,
    attn_weight: Array,
    im2col_step: object,
) -> Array:
    levels = spatial_shapes, level_start_index
    return opsc.multi_scale_deformable_attn(value, *levels, sampling_loc, attn_weight)


@on_tensors()
def ms_deform_attn_backward(
    value: Array,
    spatial_shapes: Array,
    level_start_index: Array,
    sampling_loc: Array,
    attn_weight: Array,
    grad_output: Array,
    im2col_step: object,
) -> tuple[Array, ...]:
    arrays = value, spatial_shapes, level_start_index, sampling_loc, attn_weight
    return opsc.multi_scale_deformable_attn_backward(grad_output, *arrays)
