"""Differentiable IoU of aligned pairs of boxes, and the losses built on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import broadcast, summed
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import (
    Array,
    Shape,
    ZOrigin,
    broadcast_axes,
    check_shape,
    choice,
    is_z_at_centre,
)
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Needed,
    Operator,
)
from opsc._core.registry import described_by

MEASURES = {"iou": _opsc.MEASURE_IOU, "iof": _opsc.MEASURE_IOF}
LOSSES = {
    "linear": _opsc.LOSS_LINEAR,
    "log": _opsc.LOSS_LOG,
    "square": _opsc.LOSS_SQUARE,
    "giou": _opsc.LOSS_GIOU,
    "diou": _opsc.LOSS_DIOU,
}


def _as_grid(box1: Array, box2: Array, leading: Shape) -> tuple[Array, Array, Shape]:
    """Broadcasts the boxes, and gives them the kernel's two leading axes."""
    if box1.shape != box2.shape:
        box1, box2 = (broadcast(box, (*leading, box.shape[-1])) for box in (box1, box2))
    if len(leading) == 1:
        return box1[None], box2[None], (1, leading[0])
    grid = (math.prod(leading[:-1]), leading[-1] if leading else 1)
    shape = (*grid, box1.shape[-1])
    return box1.reshape(shape), box2.reshape(shape), grid


def measure_pairs(
    box1: Array,
    box2: Array,
    measure: int,
    z_at_centre: bool,
    output: Array,
    is_mirrored: bool = False,
) -> Array:
    box1, box2, grid = _as_grid(box1, box2, output.shape)
    _opsc.aligned_iou_forward(box1, box2, measure, z_at_centre, is_mirrored, output.reshape(grid))
    return output


def _sum_to_shape(grad: Array, shape: Shape) -> Array:
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return summed(grad, axes).reshape(shape)


@dataclass(eq=False, repr=False)
class AlignedPairs(Operator):
    measure: int = MEASURES["iou"]
    z_at_centre: bool = True

    outputs = {"output": Float(grad=True)}
    runs_on_gpu = True
    box_fields: ClassVar[tuple[int, ...]]

    def shapes(self, first: Shape, second: Shape) -> list[Shape]:
        first_name, second_name = self.inputs
        if not first or not any(first[-1] == fields for fields in self.box_fields):
            wanted = " or ".join(f"(..., {fields})" for fields in self.box_fields)
            raise ValueError(f"{first_name} must have shape {wanted}, got {first}")
        check_shape(second_name, second, ..., first[-1])
        return [broadcast_axes(f"{first_name} and {second_name}", first[:-1], second[:-1])]

    def forward(self, call: Call, box1: Array, box2: Array) -> Array:
        return measure_pairs(box1, box2, self.measure, self.z_at_centre, call.empty())

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        (grad,), (box1, box2) = grads, inputs
        first, second, grid = _as_grid(box1, box2, grad.shape)
        grad1, grad2 = empty_gradients([first, second], needed)
        _opsc.aligned_iou_backward(
            first, second, self.measure, self.z_at_centre, grad.reshape(grid), grad1, grad2
        )
        shape = (*grad.shape, box1.shape[-1])
        return [
            None if by_pair is None else _sum_to_shape(by_pair.reshape(shape), box.shape)
            for by_pair, box in ((grad1, box1), (grad2, box2))
        ]


class DiffIouRotated2d(AlignedPairs):
    name = "diff_iou_rotated_2d"
    inputs = {"box1": Float(grad=True, row=(5,)), "box2": Float(grad=True, row=(5,))}
    box_fields = (5,)


class DiffIouRotated3d(AlignedPairs):
    name = "diff_iou_rotated_3d"
    inputs = {"box1": Float(grad=True, row=(7,)), "box2": Float(grad=True, row=(7,))}
    box_fields = (7,)

    @classmethod
    def parse(cls, z_origin: ZOrigin) -> DiffIouRotated3d:
        return cls(z_at_centre=is_z_at_centre(z_origin))


class RotatedIouLoss(AlignedPairs):
    name = "rotated_iou_loss"
    inputs = {"pred": Float(grad=True, row=(5,)), "target": Float(grad=True, row=(5,))}
    box_fields = (5, 7)

    @classmethod
    def parse(cls, mode: str, z_origin: ZOrigin) -> RotatedIouLoss:
        return cls(choice("mode", mode, LOSSES), is_z_at_centre(z_origin))

    def empty_row(self, name: str, shapes: Sequence[Shape | None]) -> Shape:
        return (7,) if any(shape and shape[-1] == 7 for shape in shapes) else (5,)


@described_by(DiffIouRotated2d)
def diff_iou_rotated_2d(box1: ArrayLike, box2: ArrayLike) -> Array:
    """Return the intersection over union of each pair of rotated rectangles.

    Disjoint boxes, and boxes with a side of 0 or less, give exactly 0. A NaN or an infinity gives
    NaN for its pair alone. Where edges coincide the gradient lies between the one-sided ones, and
    it is 0 for identical boxes.

    Parameters
    ----------
    box1, box2 : array_like, shape (..., 5)
        ``(x, y, w, h, angle)``. The angle is in radians, and turns the +x axis towards +y.
        The leading axes broadcast.

    Returns
    -------
    ndarray, shape (...)

    Examples
    --------
    >>> opsc.diff_iou_rotated_2d([0, 0, 2, 2, 0], [[0, 0, 2, 1, 0], [0, 0, 2, 2, np.pi / 4]])
    array([0.5       , 0.70710678])
    >>> opsc.diff_iou_rotated_2d_backward(1.0, [0, 0, 4, 4, 0], [0, 0, 2, 1, 0])[1]
    array([0.    , 0.    , 0.0625, 0.125 , 0.    ])
    """
    return Call(DiffIouRotated2d(), box1, box2).forward()


@described_by(DiffIouRotated3d)
def diff_iou_rotated_3d(box1: ArrayLike, box2: ArrayLike, *, z_origin: ZOrigin = "center") -> Array:
    """Return the intersection over union of each pair of upright 3D boxes.

    Parameters
    ----------
    box1, box2 : array_like, shape (..., 7)
        ``(x, y, z, dx, dy, dz, yaw)``. Otherwise as for `diff_iou_rotated_2d`.
    z_origin : {"center", "bottom"}

    Returns
    -------
    ndarray, shape (...)

    Examples
    --------
    >>> low, high = [[0, 0, 0, 2, 2, 3, 0]], [[0, 0, 1, 2, 2, 3, 0]]
    >>> opsc.diff_iou_rotated_3d(low, high)
    array([0.5])
    >>> opsc.diff_iou_rotated_3d_backward(1.0, low, high)[0][:, 2]
    array([0.375])
    """
    return Call(DiffIouRotated3d.parse(z_origin), box1, box2).forward()


@described_by(RotatedIouLoss)
def rotated_iou_loss(
    pred: ArrayLike,
    target: ArrayLike,
    mode: Literal["linear", "log", "square", "giou", "diou"] = "linear",
    *,
    z_origin: ZOrigin = "center",
) -> Array:
    """Return an IoU loss for each pair of rotated boxes.

    Parameters
    ----------
    pred, target : array_like, shape (..., 5) or (..., 7)
        Boxes as for `diff_iou_rotated_2d` or `diff_iou_rotated_3d`. The leading axes broadcast.
    mode : {"linear", "log", "square", "giou", "diou"}
        ``1 - IoU``, ``-log(max(IoU, 1e-6))`` or ``1 - IoU**2``. "giou" adds to ``1 - IoU`` the
        share of the convex hull that neither box covers. "diou" adds the squared distance between
        the centres over the squared diagonal of the axis-aligned bounds of both boxes. The last
        two pull disjoint boxes together.
    z_origin : {"center", "bottom"}

    Returns
    -------
    ndarray, shape (...)

    Examples
    --------
    >>> opsc.rotated_iou_loss([[0, 0, 1, 1, 0]], [[3, 0, 1, 1, 0]], "giou")
    array([1.5])
    >>> opsc.rotated_iou_loss_backward(1.0, [[0, 0, 1, 1, 0]], [[3, 0, 1, 1, 0]], "giou")[0][:, 0]
    array([-0.125])
    """
    return Call(RotatedIouLoss.parse(mode, z_origin), pred, target).forward()
