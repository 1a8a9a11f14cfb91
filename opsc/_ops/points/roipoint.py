"""PointRCNN's sampling of a fixed number of points from each box."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Int,
    Shape,
    ZOrigin,
    check_points,
    check_shape,
    integer,
    is_z_at_centre,
)
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Needed,
    Operator,
    Typed,
)
from opsc._core.registry import described_by
from opsc._core.tangents import Point
from opsc._ops.neighbours.clouds import summed_by_point
from opsc._ops.points.hits import Hits


@dataclass(eq=False, repr=False)
class RoipointPool3d(Operator):
    samples: int
    z_at_centre: bool

    name = "roipoint_pool3d"
    inputs = {
        "points": Float(row=(3,)),
        "point_features": Float(grad=True),
        "boxes": Float(row=(7,), flat=True),
    }
    outputs = {"pooled": Float(grad=True), "empty": Typed(dtype=np.int32)}
    saved = {"sampled": Typed(dtype=np.int64)}  # the point in each slot, or -1 in an empty box
    linear_inputs = ("point_features",)
    runs_on_gpu = True

    @classmethod
    def parse(cls, num_sampled_points: Int, z_origin: ZOrigin) -> RoipointPool3d:
        samples = integer("num_sampled_points", num_sampled_points, 1)
        return cls(samples, is_z_at_centre(z_origin))

    def shapes(self, points: Shape, features: Shape, boxes: Shape) -> list[Shape]:
        check_points("points", points, "B", "P")
        check_shape("point_features", features, *points[:2], "C")
        check_shape("boxes", boxes, points[0], "R", 7)
        slots = (*boxes[:2], self.samples)
        return [(*slots, 3 + features[2]), boxes[:2], slots]

    def for_gpu(self) -> Operator:
        return _SamplingOnGpu(self.samples, self.z_at_centre)

    def recover(self, points: Array, features: Array, boxes: Array) -> Arrays:
        slots = empty(boxes, (*boxes.shape[:2], self.samples), np.int64)
        for scene, rows in enumerate(slots):
            scan = boxes[scene], points[scene], (1, 1, 1), self.samples, self.z_at_centre
            for batch, hits in Hits.in_batches(*scan):
                _opsc.repeat_hits(*hits, rows[batch])
        return [slots]

    def forward(
        self, call: Call, points: Array, features: Array, boxes: Array
    ) -> tuple[Array, ...]:
        output, is_empty = call.empty(), call.empty(1)
        (slots,) = self.recover(points, features, boxes)
        _opsc.gather_slots(
            points[..., :3], features, slots.reshape(output.shape[:3]), output, is_empty
        )
        return output, is_empty, slots

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        # Each filled slot is a voxel that holds one point.
        (grad,), (_, features, boxes), (indices,) = grads, inputs, saved
        batch, count, channels = features.shape
        slots = np.flatnonzero(indices >= 0)
        sources = (indices + count * np.arange(batch, dtype=np.int64)[:, None, None]).ravel()[slots]
        hits = Hits(slots, np.arange(len(slots) + 1, dtype=np.int64), sources)
        by_box = grad[..., 3:].reshape(batch * boxes.shape[1], self.samples, channels)
        return [None, hits.gradient(by_box, batch * count).reshape(features.shape), None]

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        is_feature = at.constant(np.arange(at.output_shape[-1])) >= 3
        return at.numpy.where(is_feature, at.output(point_features=change), 0)


class _SamplingOnGpu(RoipointPool3d):
    saved = {"sampled": Typed()}

    def shapes(self, points: Shape, features: Shape, boxes: Shape) -> list[Shape]:
        *outputs, slots = super().shapes(points, features, boxes)
        return [*outputs, (math.prod(slots),)]

    def recover(self, points: Array, features: Array, boxes: Array) -> Arrays:
        shape = *boxes.shape[:2], self.samples
        slots = empty(points, (math.prod(shape),), np.int32)
        _opsc.gpu_sample_boxes(points[..., :3], boxes, self.z_at_centre, slots.reshape(shape))
        return [slots]

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        """As grouping's. On a CPU that takes thrice as long as the hits do, with 130 channels."""
        scenes, boxes, samples, columns = grads[0].shape
        by_slot = grads[0].reshape(scenes, boxes * samples, columns)[..., 3:]
        slots = saved[0].reshape(by_slot.shape[:2])
        return [None, summed_by_point(by_slot, slots, inputs[1].shape[1]), None]


@described_by(RoipointPool3d)
def roipoint_pool3d(
    points: ArrayLike,
    point_features: ArrayLike,
    boxes: ArrayLike,
    num_sampled_points: Int = 512,
    *,
    z_origin: ZOrigin = "bottom",
) -> tuple[Array, Array]:
    """Gather the first points inside each 3D box, repeating them if there are too few.

    Parameters
    ----------
    points : array_like, shape (B, P, 3)
        Further columns are ignored.
    point_features : array_like, shape (B, P, C)
        It alone has a gradient.
    boxes : array_like, shape (B, R, 7)
        ``(x, y, z, dx, dy, dz, yaw)``, with the inside test of `roiaware_pool3d`.
    num_sampled_points : int
        How many points each box gets.
    z_origin : {"bottom", "center"}

    Returns
    -------
    pooled : ndarray, shape (B, R, num_sampled_points, 3 + C)
        Each point's coordinates as given, then its features. An empty box is all 0.
    empty : ndarray of int32, shape (B, R)
        1 for a box that holds no point.

    Examples
    --------
    >>> points, box = [[[1, 0, 1], [9, 0, 1], [-1, 0, 1]]], [[[0, 0, 0, 4, 2, 2, 0]]]
    >>> pooled, empty = opsc.roipoint_pool3d(points, [[[5], [6], [7]]], box, 3)
    >>> print(pooled[0, 0, :, 3], empty)
    [5. 7. 5.] [[0]]
    >>> opsc.roipoint_pool3d_backward(1.0, points, [[[5], [6], [7]]], box, 3).ravel()
    array([2., 0., 1.])
    """
    op = RoipointPool3d.parse(num_sampled_points, z_origin)
    return Call(op, points, point_features, boxes).forward()
