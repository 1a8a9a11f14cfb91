"""Rotated_IoU's ``sort_vertices``, from which mmcv's entry point comes."""

from opsc import ext
from opsc.torch._buffers import on_tensors

sort_vertices_forward = on_tensors()(ext.diff_iou_rotated_sort_vertices_forward)
