"""``roiaware_pool3d_cuda``: mmcv's buffers, with a margin around each box."""

import numpy as np

import opsc
from opsc import ext
from opsc._core.arrays import fill
from opsc._core.checks import Array, check_shape
from opsc._ops.points.roiaware import RoiawarePool3d
from opsc.compat._points import GPU_MARGIN, with_margin
from opsc.torch._buffers import on_tensors

_CPU_MARGIN = 0.01


class _WithMargin(RoiawarePool3d):
    rim = GPU_MARGIN


@on_tensors("argmax", "pts_idx_of_voxels", "pooled_features")
def forward(
    rois: Array,
    pts: Array,
    pts_feature: Array,
    argmax: Array,
    pts_idx_of_voxels: Array,
    pooled_features: Array,
    pool_method: int,
) -> int:
    inputs = with_margin(rois, GPU_MARGIN), pts, pts_feature
    ext._pool_into(
        _WithMargin, True, inputs, argmax, pts_idx_of_voxels, pooled_features, pool_method
    )
    return 1


backward = on_tensors("grad_in", takes_gpu=True)(ext.roiaware_pool3d_backward)


@on_tensors("box_idx_of_points")
def points_in_boxes_gpu(boxes: Array, pts: Array, box_idx_of_points: Array) -> int:
    found = opsc.points_in_boxes_part(pts, with_margin(boxes, GPU_MARGIN), z_origin="center")
    fill(box_idx_of_points=(box_idx_of_points, found))
    return 1


@on_tensors("pts_indices")
def points_in_boxes_cpu(boxes: Array, pts: Array, pts_indices: Array) -> int:
    check_shape("boxes", boxes.shape, "N", 7)
    inside = opsc.points_in_boxes_all(pts, with_margin(boxes, _CPU_MARGIN), z_origin="center")
    fill(pts_indices=(pts_indices, inside.T.astype(np.int32)))
    return 1
