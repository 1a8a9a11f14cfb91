"""``iou3d_nms_cuda``: overlaps from above, and suppression of boxes that come ranked."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opsc._core.checks import check_shape
from opsc.torch._buffers import entry_point, fill_tensors, fill_with_kept
from opsc.torch._functions.derived import DERIVED


def _footprints(boxes_a: Tensor, boxes_b: Tensor) -> list[Tensor]:
    for name, boxes in [("boxes_a", boxes_a), ("boxes_b", boxes_b)]:
        check_shape(name, boxes.shape, "N", 7)
    if boxes_a.device != boxes_b.device:
        raise ValueError(
            f"boxes_a and boxes_b must be on one device, got {boxes_a.device} and {boxes_b.device}"
        )
    return [
        torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], 1) for boxes in (boxes_a, boxes_b)
    ]


@entry_point
def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> int:
    fill_tensors(ans_overlap=(ans_overlap, DERIVED["boxes_overlap_bev"](boxes_a, boxes_b)))
    return 1


@entry_point
def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> int:
    first, second = _footprints(boxes_a, boxes_b)
    shares = DERIVED["box_iou_rotated"](first, second, "iof", aligned=True)
    fill_tensors(ans_overlap=(ans_overlap, (shares * boxes_a[:, 3] * boxes_a[:, 4])[:, None]))
    return 1


@entry_point
def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> int:
    first, second = _footprints(boxes_a, boxes_b)
    fill_tensors(ans_iou=(ans_iou, DERIVED["box_iou_rotated"](first, second)))
    return 1


@entry_point
def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> int:
    first, second = _footprints(boxes_a, boxes_b)
    fill_tensors(
        ans_iou=(ans_iou, DERIVED["box_iou_rotated"](first, second, aligned=True)[:, None])
    )
    return 1


def _on_ranked(suppress: Callable[..., Tensor]) -> Callable[..., Any]:
    @entry_point
    def nms(boxes: Tensor, keep: Tensor, nms_overlap_thresh: float) -> int:
        return fill_with_kept(suppress, boxes, keep, nms_overlap_thresh)

    return nms


paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu
boxes_iou_bev_cpu = boxes_iou_bev_gpu
nms_gpu, nms_normal_gpu = _on_ranked(DERIVED["nms3d"]), _on_ranked(DERIVED["nms3d_normal"])
