"""The overlaps of the KITTI metric in mmdet3d and OpenPCDet, whose own are numba's CUDA."""

import numpy as np

import opsc
from opsc._core.checks import Array


def rotate_iou_gpu_eval(
    boxes: Array, query_boxes: Array, criterion: int = -1, device_id: int = 0
) -> Array:
    """The common area of each of (N, 5) boxes with each of (K, 5), as float32 (N, K).

    `criterion` divides it: -1 by the union, 0 by the query's area, 1 by the box's, and any other
    value by nothing. The angles are the negatives of opsc's.
    """
    if len(boxes) == 0 or len(query_boxes) == 0:
        return np.zeros((len(boxes), len(query_boxes)), np.float32)
    if criterion == 0:
        return np.ascontiguousarray(rotate_iou_gpu_eval(query_boxes, boxes, 1).T)
    overlap = opsc.box_iou_rotated(
        boxes, query_boxes, "iou" if criterion == -1 else "iof", clockwise=False
    )
    if criterion not in (-1, 1):
        overlap = overlap * boxes[:, 2:3] * boxes[:, 3:4]
    return overlap.astype(np.float32)
