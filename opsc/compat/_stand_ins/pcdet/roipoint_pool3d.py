"""``roipoint_pool3d_cuda``."""

from torch import Tensor

from opsc._core.checks import check_shape
from opsc.compat._points import GPU_MARGIN, with_margin
from opsc.torch._buffers import entry_point, fill_tensors
from opsc.torch._functions.derived import DERIVED


@entry_point
def forward(
    xyz: Tensor,
    boxes3d: Tensor,
    pts_feature: Tensor,
    pooled_features: Tensor,
    pooled_empty_flag: Tensor,
) -> int:
    check_shape("pooled_features", pooled_features.shape, "B", "R", "samples", "3 + C")
    boxes = with_margin(boxes3d, GPU_MARGIN).to(boxes3d.dtype)  # or all would be float64
    samples = pooled_features.shape[2]
    pooled, empty = DERIVED["roipoint_pool3d"](xyz, pts_feature, boxes, samples, z_origin="center")
    fill_tensors(
        pooled_features=(pooled_features, pooled), pooled_empty_flag=(pooled_empty_flag, empty)
    )
    return 1
