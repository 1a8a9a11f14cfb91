"""Which 3D boxes hold each point."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._checks import Array, Shape, broadcast_axes, check_shape, choice
from opsc._operator import Call, Operator, Role, described_by
from opsc._ops.points.hits import Z_AT_CENTRE


@dataclass(frozen=True)
class PointsInBoxesPart(Operator):
    z_at_centre: bool

    inputs = {"points": Role.GEOMETRY, "boxes": Role.GEOMETRY}
    outputs: ClassVar[tuple[type | None, ...]] = (np.int32,)
    every_box: ClassVar[bool] = False

    @classmethod
    def parse(cls, z_origin: str) -> "PointsInBoxesPart":
        return cls(choice("z_origin", z_origin, Z_AT_CENTRE))

    def shapes(self, points: Shape, boxes: Shape) -> list[Shape]:
        check_shape("points", points, ..., "P", 3)
        check_shape("boxes", boxes, ..., "R", 7)
        scenes = broadcast_axes("points and boxes", points[:-2], boxes[:-2])
        return [(*scenes, points[-2], boxes[-2]) if self.every_box else (*scenes, points[-2])]

    def forward(self, call: Call, points: Array, boxes: Array) -> Array:
        output = call.empty()
        scenes = output.shape[: -2 if self.every_box else -1]
        count = math.prod(scenes)
        points, boxes = (
            np.broadcast_to(rows, (*scenes, *rows.shape[-2:])).reshape(count, *rows.shape[-2:])
            for rows in (points, boxes)
        )
        flat = output.reshape(count, *output.shape[len(scenes) :])
        _opsc.points_in_boxes(points, boxes, self.z_at_centre, self.every_box, flat)
        return output


class PointsInBoxesAll(PointsInBoxesPart):
    outputs = (np.bool_,)
    every_box = True


@described_by(PointsInBoxesPart)
def points_in_boxes_part(points: ArrayLike, boxes: ArrayLike, *, z_origin: str = "bottom") -> Array:
    """Return the first 3D box that holds each point, or -1.

    Parameters
    ----------
    points : array_like, shape (..., P, 3)
    boxes : array_like, shape (..., R, 7)
        ``(x, y, z, dx, dy, dz, yaw)``, with the inside test of `roiaware_pool3d`. The leading
        axes broadcast.
    z_origin : {"bottom", "center"}
        Where ``z`` sits in a box.

    Returns
    -------
    ndarray of int32, shape (..., P)

    Examples
    --------
    >>> opsc.points_in_boxes_part([[1, 0, 1], [9, 0, 1]], [[0, 0, 0, 4, 2, 2, 0]])
    array([ 0, -1], dtype=int32)
    """
    return Call(PointsInBoxesPart.parse(z_origin), points, boxes).forward()


@described_by(PointsInBoxesAll)
def points_in_boxes_all(points: ArrayLike, boxes: ArrayLike, *, z_origin: str = "bottom") -> Array:
    """Return whether each 3D box holds each point.

    Parameters
    ----------
    points, boxes : array_like, shapes (..., P, 3) and (..., R, 7)
        These and `z_origin` are as for `points_in_boxes_part`.

    Returns
    -------
    ndarray of bool, shape (..., P, R)

    Examples
    --------
    >>> opsc.points_in_boxes_all([[1, 0, 1]], [[0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 1, 1, 1, 0]])
    array([[ True, False]])
    """
    return Call(PointsInBoxesAll.parse(z_origin), points, boxes).forward()
