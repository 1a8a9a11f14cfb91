"""``roiaware_pool3d_cuda``: mmcv's buffers, with a margin around each box."""

from typing import Any

from torch import Tensor

from opsc import ext
from opsc._core.checks import Array, check_shape
from opsc._ops.points.roiaware import RoiawarePool3d
from opsc.compat._points import GPU_MARGIN, with_margin
from opsc.torch._buffers import entry_point, fill_tensors, on_tensors
from opsc.torch._functions.derived import DERIVED

_CPU_MARGIN = 0.01


class _WithMargin(RoiawarePool3d):
    rim = GPU_MARGIN


@on_tensors("argmax", "pts_idx_of_voxels", "pooled_features")
def _pool(
    rois: Array,
    pts: Array,
    pts_feature: Array,
    argmax: Array,
    pts_idx_of_voxels: Array,
    pooled_features: Array,
    pool_method: int,
) -> None:
    buffers = argmax, pts_idx_of_voxels, pooled_features
    ext._pool_into(_WithMargin, True, (rois, pts, pts_feature), *buffers, pool_method)


@entry_point
def forward(rois: Tensor, *others: Any) -> int:
    _pool(with_margin(rois, GPU_MARGIN), *others)
    return 1


backward = on_tensors("grad_in")(ext.roiaware_pool3d_backward)


@entry_point
def points_in_boxes_gpu(boxes: Tensor, pts: Tensor, box_idx_of_points: Tensor) -> int:
    found = DERIVED["points_in_boxes_part"](pts, with_margin(boxes, GPU_MARGIN), z_origin="center")
    fill_tensors(box_idx_of_points=(box_idx_of_points, found))
    return 1


@entry_point
def points_in_boxes_cpu(boxes: Tensor, pts: Tensor, pts_indices: Tensor) -> int:
    check_shape("boxes", boxes.shape, "N", 7)
    inside = DERIVED["points_in_boxes_all"](pts, with_margin(boxes, _CPU_MARGIN), z_origin="center")
    fill_tensors(pts_indices=(pts_indices, inside.T.int()))
    return 1
