"""Defines ``torch.ops.detectron2``. Its angles are in degrees, counter-clockwise in an image."""

from collections.abc import Callable

import torch
from torch import Tensor

from opsc._core.checks import check_shape
from opsc._ops.regions.rotated import RoiAlignRotated
from opsc.torch._apply import apply, gradients
from opsc.torch._functions.derived import DERIVED
from opsc.torch._versions import without_autocast

_LIBRARY = torch.library.Library("detectron2", "FRAGMENT")


def _defines(arguments: str) -> Callable[[Callable[..., Tensor]], None]:
    def define(function: Callable[..., Tensor]) -> None:
        _LIBRARY.define(f"{function.__name__}({arguments}) -> Tensor")
        _LIBRARY.impl(function.__name__, without_autocast(function), "CompositeImplicitAutograd")

    return define


def _in_radians(name: str, rows: Tensor, fields: int) -> Tensor:
    rows = rows.reshape(0, fields) if rows.shape == (0,) else rows
    check_shape(name, rows.shape, "N", fields)
    rows = rows.detach().to(torch.promote_types(rows.dtype, torch.float32), copy=True)
    rows[:, -1].fmod_(360).deg2rad_()  # whole turns go first, while that is exact
    return rows


def _pooling(scale: float, height: int, width: int, sampling_ratio: int) -> RoiAlignRotated:
    return RoiAlignRotated.parse((height, width), scale, max(sampling_ratio, 0), True, False)


@_defines("Tensor boxes1, Tensor boxes2")
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    first, second = _in_radians("boxes1", boxes1, 5), _in_radians("boxes2", boxes2, 5)
    return DERIVED["box_iou_rotated"](first, second, clockwise=False).float()


@_defines("Tensor dets, Tensor scores, float iou_threshold")
def nms_rotated(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    boxes = _in_radians("dets", dets, 5)
    return DERIVED["nms_rotated"](boxes, scores, iou_threshold, clockwise=False)


@_defines("Tensor input, Tensor rois, float scale, int height, int width, int sampling_ratio")
def roi_align_rotated_forward(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling_ratio: int
) -> Tensor:
    op = _pooling(scale, height, width, sampling_ratio)
    return apply(op, [input, _in_radians("rois", rois, 6)])


@_defines(
    "Tensor grad, Tensor rois, float scale, int pooled_height, int pooled_width, int batch_size, "
    "int channels, int height, int width, int sampling_ratio"
)
def roi_align_rotated_backward(grad: Tensor, rois: Tensor, scale: float, *sizes: int) -> Tensor:
    pooled_height, pooled_width, *shape, sampling_ratio = sizes
    op = _pooling(scale, pooled_height, pooled_width, sampling_ratio)
    unread = grad.new_empty(()).expand(shape)
    return gradients(op, grad, [unread, _in_radians("rois", rois, 6)])[0]
