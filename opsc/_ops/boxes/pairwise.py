"""The overlap of every box in one set with every box in another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Shape,
    ZOrigin,
    check_shape,
    choice,
    flag,
    is_z_at_centre,
)
from opsc._core.description import (
    Float,
    Operator,
)
from opsc._core.registry import described_by
from opsc._ops.boxes.iou import MEASURES, measure_pairs


def _matrix_shape(boxes1: Shape, boxes2: Shape, fields: int) -> Shape:
    check_shape("boxes1", boxes1, "M", fields)
    check_shape("boxes2", boxes2, "K", fields)
    return boxes1[0], boxes2[0]


def _all_pairs(
    call: Call, boxes1: Array, boxes2: Array, kind: int, view: int, z_at_centre: bool = True
) -> Array:
    output = call.empty()
    _opsc.pairwise_iou(boxes1, boxes2, kind, view, z_at_centre, output)
    return output


@dataclass(eq=False, repr=False)
class BoxIouRotated(Operator):
    measure: int
    aligned: bool
    clockwise: bool

    name = "box_iou_rotated"
    inputs = {"boxes1": Float(row=(5,)), "boxes2": Float(row=(5,))}
    runs_on_gpu = True

    @classmethod
    def parse(cls, mode: str, aligned: bool, clockwise: bool) -> BoxIouRotated:
        return cls(
            choice("mode", mode, MEASURES), flag("aligned", aligned), flag("clockwise", clockwise)
        )

    def shapes(self, boxes1: Shape, boxes2: Shape) -> list[Shape]:
        matrix = _matrix_shape(boxes1, boxes2, 5)
        if self.aligned:
            check_shape("boxes2", boxes2, *boxes1)
        return [matrix[:1] if self.aligned else matrix]

    def forward(self, call: Call, boxes1: Array, boxes2: Array) -> Array:
        if self.aligned:
            is_mirrored = not self.clockwise
            return measure_pairs(boxes1, boxes2, self.measure, True, call.empty(), is_mirrored)
        view = _opsc.VIEW_AS_GIVEN if self.clockwise else _opsc.VIEW_MIRRORED
        return _all_pairs(call, boxes1, boxes2, self.measure, view)


class BoxesOverlapBev(Operator):
    name = "boxes_overlap_bev"
    inputs = {"boxes1": Float(row=(7,)), "boxes2": Float(row=(7,))}
    runs_on_gpu = True

    def shapes(self, boxes1: Shape, boxes2: Shape) -> list[Shape]:
        return [_matrix_shape(boxes1, boxes2, 7)]

    def forward(self, call: Call, boxes1: Array, boxes2: Array) -> Array:
        return _all_pairs(call, boxes1, boxes2, _opsc.OVERLAP_AREA, _opsc.VIEW_FROM_ABOVE)


@dataclass(eq=False, repr=False)
class BoxesIou3d(BoxesOverlapBev):
    z_at_centre: bool = True

    name = "boxes_iou3d"

    @classmethod
    def parse(cls, z_origin: ZOrigin) -> BoxesIou3d:
        return cls(is_z_at_centre(z_origin))

    def forward(self, call: Call, boxes1: Array, boxes2: Array) -> Array:
        return _all_pairs(
            call, boxes1, boxes2, MEASURES["iou"], _opsc.VIEW_AS_GIVEN, self.z_at_centre
        )


@described_by(BoxIouRotated)
def box_iou_rotated(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Array:
    """Return the IoU of every pair of rotated rectangles from two sets.

    Parameters
    ----------
    boxes1, boxes2 : array_like, shapes (M, 5) and (K, 5)
        ``(x, y, w, h, angle)``, with the angle in radians.
    mode : {"iou", "iof"}
        "iof" divides the intersection by the first box's area, not by the union.
    aligned : bool
        Compare only box ``i`` with box ``i``. M must then equal K.
    clockwise : bool

    Returns
    -------
    ndarray, shape (M, K), or (M,) if aligned

    Examples
    --------
    >>> opsc.box_iou_rotated([[0, 0, 2, 2, 0]], [[0, 0, 4, 2, 0], [9, 9, 1, 1, 0.5]])
    array([[0.5, 0. ]])
    """
    return Call(BoxIouRotated.parse(mode, aligned, clockwise), boxes1, boxes2).forward()


@described_by(BoxesIou3d)
def boxes_iou3d(boxes1: ArrayLike, boxes2: ArrayLike, *, z_origin: ZOrigin = "center") -> Array:
    """Return the IoU of every pair of upright 3D boxes from two sets.

    Parameters
    ----------
    boxes1, boxes2 : array_like, shapes (M, 7) and (K, 7)
        ``(x, y, z, dx, dy, dz, yaw)``.
    z_origin : {"center", "bottom"}

    Returns
    -------
    ndarray, shape (M, K)

    Examples
    --------
    >>> opsc.boxes_iou3d([[0, 0, 0, 2, 2, 3, 0]], [[0, 0, 1, 2, 2, 3, 0]])
    array([[0.5]])
    """
    return Call(BoxesIou3d.parse(z_origin), boxes1, boxes2).forward()


@described_by(BoxesOverlapBev)
def boxes_overlap_bev(boxes1: ArrayLike, boxes2: ArrayLike) -> Array:
    """Return the area that every pair of 3D boxes from two sets shares, seen from above.

    Parameters
    ----------
    boxes1, boxes2 : array_like, shapes (M, 7) and (K, 7)
        ``(x, y, z, dx, dy, dz, yaw)``. ``z`` and ``dz`` are ignored.

    Returns
    -------
    ndarray, shape (M, K)

    Examples
    --------
    >>> opsc.boxes_overlap_bev([[0, 0, 0, 2, 2, 1, 0]], [[1, 0, 9, 2, 2, 1, 0]])
    array([[2.]])
    """
    return Call(BoxesOverlapBev(), boxes1, boxes2).forward()
