"""``iou3d_nms_cuda``: overlaps from above, and suppression of boxes that come ranked."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opsc
from opsc._core.arrays import fill
from opsc._core.checks import Array, check_shape, check_writable
from opsc.torch._buffers import on_tensors


def _footprints(boxes_a: Array, boxes_b: Array) -> list[Array]:
    for name, boxes in [("boxes_a", boxes_a), ("boxes_b", boxes_b)]:
        check_shape(name, boxes.shape, "N", 7)
    return [boxes[:, [0, 1, 3, 4, 6]] for boxes in (boxes_a, boxes_b)]


@on_tensors("ans_overlap")
def boxes_overlap_bev_gpu(boxes_a: Array, boxes_b: Array, ans_overlap: Array) -> int:
    fill(ans_overlap=(ans_overlap, opsc.boxes_overlap_bev(boxes_a, boxes_b)))
    return 1


@on_tensors("ans_overlap")
def boxes_aligned_overlap_bev_gpu(boxes_a: Array, boxes_b: Array, ans_overlap: Array) -> int:
    first, second = _footprints(boxes_a, boxes_b)
    shares = opsc.box_iou_rotated(first, second, "iof", aligned=True)
    fill(ans_overlap=(ans_overlap, (shares * boxes_a[:, 3] * boxes_a[:, 4])[:, None]))
    return 1


@on_tensors("ans_iou")
def boxes_iou_bev_gpu(boxes_a: Array, boxes_b: Array, ans_iou: Array) -> int:
    first, second = _footprints(boxes_a, boxes_b)
    fill(ans_iou=(ans_iou, opsc.box_iou_rotated(first, second)))
    return 1


@on_tensors("ans_iou")
def boxes_aligned_iou_bev_cpu(boxes_a: Array, boxes_b: Array, ans_iou: Array) -> int:
    first, second = _footprints(boxes_a, boxes_b)
    fill(ans_iou=(ans_iou, opsc.box_iou_rotated(first, second, aligned=True)[:, None]))
    return 1


def _on_ranked(suppress: Callable[..., Array]) -> Callable[..., Any]:
    @on_tensors("keep")
    def nms(boxes: Array, keep: Array, nms_overlap_thresh: float) -> int:
        check_writable("keep", keep, boxes.shape[:1], np.dtype(np.int64))
        kept = suppress(boxes, np.zeros(len(boxes)), nms_overlap_thresh)  # ties keep the order
        keep[: len(kept)] = kept
        return len(kept)

    return nms


paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu
boxes_iou_bev_cpu = boxes_iou_bev_gpu
nms_gpu, nms_normal_gpu = _on_ranked(opsc.nms3d), _on_ranked(opsc.nms3d_normal)
