"""PointRCNN's sampling of a fixed number of points from each box."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._checks import Array, Int, Shape, check_shape, choice, integer
from opsc._operator import FLOAT, Call, Operator, Role, described_by
from opsc._ops.points.hits import Z_AT_CENTRE, Hits


@dataclass(frozen=True)
class RoipointPool3d(Operator):
    samples: int
    z_at_centre: bool

    inputs = {"points": Role.VALUE, "point_features": Role.DIFFERENTIABLE, "boxes": Role.VALUE}
    outputs = (FLOAT, np.int32)

    @classmethod
    def parse(cls, num_sampled_points: Int, z_origin: str) -> "RoipointPool3d":
        samples = integer("num_sampled_points", num_sampled_points, 1)
        return cls(samples, choice("z_origin", z_origin, Z_AT_CENTRE))

    def shapes(self, points: Shape, features: Shape, boxes: Shape) -> list[Shape]:
        check_shape("points", points, "B", "P", 3)
        check_shape("point_features", features, *points[:2], "C")
        check_shape("boxes", boxes, points[0], "R", 7)
        return [(*boxes[:2], self.samples, 3 + features[2]), boxes[:2]]

    def _sampled(self, call: Call) -> Array:
        """The point in each slot, shaped (B, R, samples), or -1 for an empty box."""
        if call.found is None:
            points, _, boxes = call.arrays
            indices = np.full((*boxes.shape[:2], self.samples), -1, np.int64)
            slots = np.arange(self.samples, dtype=np.uint32)
            for scene, row in enumerate(indices):
                hits = Hits.find(
                    boxes[scene], points[scene], (1, 1, 1), self.samples, self.z_at_centre
                )
                counts = np.diff(hits.starts).astype(np.uint32)
                row[hits.cells] = hits.points[hits.starts[:-1, None] + slots % counts[:, None]]
            call.found = indices
        return call.found

    def forward(
        self, call: Call, points: Array, features: Array, boxes: Array
    ) -> tuple[Array, Array]:
        output = call.empty()
        indices = self._sampled(call)
        for scene, rows in enumerate(output):
            flat = rows.reshape(-1, rows.shape[-1])
            _opsc.gather_points(points[scene], features[scene], indices[scene].ravel(), flat)
        return output, indices[..., 0] < 0

    def backward(
        self, call: Call, grad: Array, points: Array, features: Array, boxes: Array
    ) -> tuple[Array]:
        # Each filled slot is a voxel that holds one point.
        batch, count, channels = features.shape
        indices = self._sampled(call)
        slots = np.flatnonzero(indices >= 0)
        sources = (indices + count * np.arange(batch)[:, None, None]).ravel()[slots]
        hits = Hits(slots, np.arange(len(slots) + 1), sources)
        by_box = grad[..., 3:].reshape(batch * boxes.shape[1], self.samples, channels)
        return (hits.gradient(by_box, batch * count).reshape(features.shape),)


@described_by(RoipointPool3d)
def roipoint_pool3d(
    points: ArrayLike,
    point_features: ArrayLike,
    boxes: ArrayLike,
    num_sampled_points: Int = 512,
    *,
    z_origin: str = "bottom",
) -> tuple[Array, Array]:
    """Gather the first points inside each 3D box, repeating them if there are too few.

    Parameters
    ----------
    points : array_like, shape (B, P, 3)
    point_features : array_like, shape (B, P, C)
        It alone has a gradient.
    boxes : array_like, shape (B, R, 7)
        ``(x, y, z, dx, dy, dz, yaw)``, with the inside test of `roiaware_pool3d`.
    num_sampled_points : int
    z_origin : {"bottom", "center"}
        Where ``z`` sits in a box.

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
    """
    op = RoipointPool3d.parse(num_sampled_points, z_origin)
    return Call(op, points, point_features, boxes).forward()


def roipoint_pool3d_backward(
    grad_output: ArrayLike,
    points: ArrayLike,
    point_features: ArrayLike,
    boxes: ArrayLike,
    num_sampled_points: Int = 512,
    *,
    z_origin: str = "bottom",
) -> Array:
    """Return the gradient of `roipoint_pool3d`'s features.

    Parameters
    ----------
    grad_output : array_like, shape (B, R, num_sampled_points, 3 + C)
        The other arguments are those of `roipoint_pool3d`.

    Returns
    -------
    ndarray, shape (B, P, C)

    Examples
    --------
    >>> points, box = [[[1, 0, 1], [9, 0, 1], [-1, 0, 1]]], [[[0, 0, 0, 4, 2, 2, 0]]]
    >>> grad = np.ones((1, 1, 3, 4))
    >>> opsc.roipoint_pool3d_backward(grad, points, [[[5], [6], [7]]], box, 3).ravel()
    array([2., 0., 1.])
    """
    op = RoipointPool3d.parse(num_sampled_points, z_origin)
    return Call(op, points, point_features, boxes).backward(grad_output)[1]
