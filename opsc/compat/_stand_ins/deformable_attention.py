"""Deformable-DETR's ``MultiScaleDeformableAttention``, and GroundingDINO's ``_C``."""

from opsc.torch._attention import ms_deform_attn_backward, ms_deform_attn_forward

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]
