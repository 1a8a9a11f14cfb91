"""Rotated boxes."""

import itertools
import math
from typing import Any

import numpy as np

from .box_pairs import measure, slopes
from .types import Array, Arrays, Gradients

_ALONG, _ACROSS = np.array([[1, -1, -1, 1], [1, 1, -1, -1]]) / 2  # of a box, to its corners


def rotated_iou_loss(
    pred: Array, target: Array, mode: str = "linear", z_origin: str = "center"
) -> Array:
    pred, target = np.broadcast_arrays(pred, target)
    output = np.zeros(pred.shape[:-1])
    for index in np.ndindex(output.shape):
        output[index] = measure(pred[index], target[index], mode, z_origin)
    return output


def rotated_iou_loss_backward(
    grad: Array, pred: Array, target: Array, mode: str = "linear", z_origin: str = "center"
) -> Gradients:
    grads = [np.zeros(pred.shape), np.zeros(target.shape)]
    for index in np.ndindex(grad.shape):
        own = [
            tuple(i % size for i, size in zip(index[grad.ndim + 1 - box.ndim :], box.shape))
            for box in (pred, target)
        ]
        both = (*pred[own[0]].tolist(), *target[own[1]].tolist())
        for total, row, part in zip(
            grads, own, np.split(np.array(slopes(both, mode, z_origin)), 2)
        ):
            total[row] += grad[index] * part
    return grads


def diff_iou_rotated_3d(box1: Array, box2: Array, z_origin: str = "center") -> Array:
    return rotated_iou_loss(box1, box2, "iou", z_origin)


def diff_iou_rotated_3d_backward(
    grad: Array, box1: Array, box2: Array, z_origin: str = "center"
) -> Gradients:
    return rotated_iou_loss_backward(grad, box1, box2, "iou", z_origin)


def diff_iou_rotated_2d(box1: Array, box2: Array) -> Array:
    return rotated_iou_loss(box1, box2, "iou")


def diff_iou_rotated_2d_backward(grad: Array, box1: Array, box2: Array) -> Gradients:
    return rotated_iou_loss_backward(grad, box1, box2, "iou")


def _turned(boxes: Array, clockwise: bool) -> Array:
    return boxes * [1, 1, 1, 1, 1 if clockwise else -1]


def _from_above(boxes: Array) -> Array:
    return np.delete(boxes, [2, 5], axis=1)


def box_iou_rotated(
    boxes1: Array, boxes2: Array, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Array:
    boxes1, boxes2 = _turned(boxes1, clockwise), _turned(boxes2, clockwise)
    return rotated_iou_loss(boxes1 if aligned else boxes1[:, None], boxes2, mode)


def boxes_iou3d(boxes1: Array, boxes2: Array, z_origin: str = "center") -> Array:
    return rotated_iou_loss(boxes1[:, None], boxes2, "iou", z_origin)


def boxes_overlap_bev(boxes1: Array, boxes2: Array) -> Array:
    return rotated_iou_loss(_from_above(boxes1)[:, None], _from_above(boxes2), "area")


def nms_rotated(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    labels: Array | None = None,
    clockwise: bool = True,
) -> Array:
    boxes = _turned(boxes, clockwise).tolist()
    kept: list[int] = []

    def suppresses(i: int, j: int) -> bool:
        a, b = boxes[i], boxes[j]
        near = math.dist(a[:2], b[:2]) <= math.hypot(*a[2:4]) / 2 + math.hypot(*b[2:4]) / 2
        return near and (labels is None or labels[i] == labels[j]) and measure(a, b) > iou_threshold

    for j in sorted(range(len(boxes)), key=lambda j: -scores[j].item()):
        if not any(suppresses(i, j) for i in kept):
            kept.append(j)
    return np.array(kept, np.int64)


def nms3d(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None) -> Array:
    return nms_rotated(_from_above(boxes), scores, iou_threshold, labels)


def nms3d_normal(
    boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None
) -> Array:
    return nms3d(np.where(np.arange(7) == 6, 0, boxes), scores, iou_threshold, labels)


def _frame(boxes: Array) -> Arrays:
    """The cosine, the sine, and each corner's place along the box and across it."""
    w, h, angle = np.moveaxis(boxes[..., 2:, None], -2, 0)
    return np.cos(angle), np.sin(angle), w * _ALONG, h * _ACROSS


def boxes_to_corners(boxes: Array) -> Array:
    cos, sin, u, v = _frame(boxes)
    return boxes[..., None, :2] + np.stack([u * cos - v * sin, u * sin + v * cos], -1)


def boxes_to_corners_backward(grad: Array, boxes: Array) -> Gradients:
    cos, sin, u, v = _frame(boxes)
    by_x, by_y = grad[..., 0], grad[..., 1]
    by_u, by_v = by_x * cos + by_y * sin, by_y * cos - by_x * sin
    terms = by_x, by_y, by_u * _ALONG, by_v * _ACROSS, by_v * u - by_u * v
    return [np.stack(terms, -1).sum(-2)]


def corners_to_boxes(corners: Array, convention: str = "le90") -> Array:
    output = np.full((*corners.shape[:-2], 5), np.nan)
    for index in np.ndindex(output.shape[:-1]):
        if not np.isfinite(corners[index]).all():
            continue
        points, fits = corners[index] @ [1, 1j], []
        for p, q in itertools.combinations(points, 2):
            for angle in np.angle(q - p) + np.arange(-4, 4) * np.pi / 2:
                local = points * np.exp(-1j * angle)
                w, h = np.ptp(local.real), np.ptp(local.imag)
                centre = (local.real.min() + w / 2 + 1j * (local.imag.min() + h / 2)) * np.exp(
                    1j * angle
                )
                if {
                    "le90": w >= h and -np.pi / 2 <= angle < np.pi / 2,
                    "le135": w >= h and -np.pi / 4 <= angle < 3 * np.pi / 4,
                    "oc": 0 < angle <= np.pi / 2,
                    "oc_negative": -np.pi / 2 <= angle < 0,
                }[convention]:
                    fits.append((w * h, centre.real, centre.imag, w, h, angle))
        output[index] = min(fits)[1:]
    return output


def sort_vertices(vertices: Array, mask: Array, num_valid: Array) -> Array:
    output = np.zeros((*mask.shape[:2], 9), np.int32)
    for row in np.ndindex(mask.shape[:2]):
        points = vertices[row]
        first_at: dict[Any, Any] = {}
        for i in np.flatnonzero(mask[row].astype(bool) & np.isfinite(points).all(1)):
            first_at.setdefault(tuple(points[i]), i)
        order = sorted(first_at.values(), key=lambda i: math.atan2(*points[i, ::-1]) % math.tau)
        while len(order) > 8:
            before, after = (points[np.roll(order, by)] - points[order] for by in (1, -1))
            del order[np.argmin(abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]))]
        padding = [*(i for i in range(8, 24) if not mask[row][i]), *order, 0][0]
        closed = order + order[:1] if len(order) >= 3 else []
        output[row] = closed + [padding] * (9 - len(closed))
    return output
