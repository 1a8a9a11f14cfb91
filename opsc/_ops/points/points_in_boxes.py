"""Which 3D boxes hold each point."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import broadcast
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Shape,
    ZOrigin,
    broadcast_axes,
    check_points,
    check_shape,
    is_z_at_centre,
)
from opsc._core.description import (
    Geometry,
    Operator,
    Typed,
)
from opsc._core.registry import described_by


@dataclass(eq=False, repr=False)
class PointsInBoxesPart(Operator):
    z_at_centre: bool

    name = "points_in_boxes_part"
    inputs = {"points": Geometry(row=(3,)), "boxes": Geometry(row=(7,))}
    outputs = {"box": Typed(dtype=np.int32)}
    runs_on_gpu = True
    every_box: ClassVar[bool] = False

    @classmethod
    def parse(cls, z_origin: ZOrigin) -> PointsInBoxesPart:
        return cls(is_z_at_centre(z_origin))

    def shapes(self, points: Shape, boxes: Shape) -> list[Shape]:
        check_points("points", points, ..., "P")
        check_shape("boxes", boxes, ..., "R", 7)
        scenes = broadcast_axes("points and boxes", points[:-2], boxes[:-2])
        return [(*scenes, points[-2], boxes[-2]) if self.every_box else (*scenes, points[-2])]

    def forward(self, call: Call, points: Array, boxes: Array) -> Array:
        output = call.empty()
        scenes = output.shape[: -2 if self.every_box else -1]
        count = math.prod(scenes)
        points, boxes = (
            broadcast(rows, (*scenes, *rows.shape[-2:])).reshape(count, *rows.shape[-2:])
            for rows in (points[..., :3], boxes)
        )
        flat = output.reshape(count, *output.shape[len(scenes) :])
        _opsc.points_in_boxes(points, boxes, self.z_at_centre, self.every_box, flat)
        return output


class PointsInBoxesAll(PointsInBoxesPart):
    name = "points_in_boxes_all"
    outputs = {"inside": Typed(dtype=np.bool_)}
    every_box = True


@described_by(PointsInBoxesPart)
def points_in_boxes_part(
    points: ArrayLike, boxes: ArrayLike, *, z_origin: ZOrigin = "bottom"
) -> Array:
    """Return the first 3D box that holds each point, or -1.

    Parameters
    ----------
    points : array_like, shape (..., P, 3)
        Further columns, such as a LiDAR frame's reflectance, are ignored.
    boxes : array_like, shape (..., R, 7)
        ``(x, y, z, dx, dy, dz, yaw)``, with the inside test of `roiaware_pool3d`. The leading
        axes broadcast.
    z_origin : {"bottom", "center"}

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
def points_in_boxes_all(
    points: ArrayLike, boxes: ArrayLike, *, z_origin: ZOrigin = "bottom"
) -> Array:
    """Return whether each 3D box holds each point.

    Parameters
    ----------
    points, boxes : array_like, shapes (..., P, 3) and (..., R, 7)
        As for `points_in_boxes_part`.
    z_origin : {"bottom", "center"}

    Returns
    -------
    ndarray of bool, shape (..., P, R)

    Examples
    --------
    >>> opsc.points_in_boxes_all([[1, 0, 1]], [[0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 1, 1, 1, 0]])
    array([[ True, False]])
    """
    return Call(PointsInBoxesAll.parse(z_origin), points, boxes).forward()
