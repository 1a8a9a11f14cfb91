"""``roipoint_pool3d_cuda``."""

import opsc
from opsc._core.arrays import fill
from opsc._core.checks import Array, check_shape
from opsc.compat._points import GPU_MARGIN, with_margin
from opsc.torch._buffers import on_tensors


@on_tensors("pooled_features", "pooled_empty_flag")
def forward(
    xyz: Array, boxes3d: Array, pts_feature: Array, pooled_features: Array, pooled_empty_flag: Array
) -> int:
    check_shape("pooled_features", pooled_features.shape, "B", "R", "samples", "3 + C")
    boxes = with_margin(boxes3d, GPU_MARGIN).astype(boxes3d.dtype)  # or all would be float64
    samples = pooled_features.shape[2]
    pooled, empty = opsc.roipoint_pool3d(xyz, pts_feature, boxes, samples, z_origin="center")
    fill(pooled_features=(pooled_features, pooled), pooled_empty_flag=(pooled_empty_flag, empty))
    return 1
