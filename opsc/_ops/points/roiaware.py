"""Part-A2's RoI-aware pooling, dense and sparse."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._checks import (
    COUNT_LIMIT,
    Array,
    Int,
    Ints,
    Shape,
    check_shape,
    choice,
    integer,
    integers,
)
from opsc._operator import FLOAT, Call, Operator, OutputShape, Role, described_by
from opsc._ops.points.hits import Z_AT_CENTRE, Hits

AVERAGES = {"max": False, "avg": True, 0: False, 1: True}


@dataclass(frozen=True)
class RoiawarePool3d(Operator):
    grid: tuple[int, ...]
    cap: int
    average: bool
    z_at_centre: bool

    inputs = {"rois": Role.GEOMETRY, "pts": Role.GEOMETRY, "pts_feature": Role.DIFFERENTIABLE}

    @classmethod
    def parse(
        cls, out_size: Ints, max_pts_per_voxel: Int | None, mode: str | Int, z_origin: str
    ) -> "RoiawarePool3d":
        # mmcv spends one slot of each voxel on its count, and trained models expect that.
        cap = COUNT_LIMIT
        if max_pts_per_voxel is not None:
            cap = integer("max_pts_per_voxel", max_pts_per_voxel, 1, COUNT_LIMIT) - 1
        return cls(
            integers("out_size", out_size, 3, 1),
            cap,
            choice("mode", mode, AVERAGES),
            choice("z_origin", z_origin, Z_AT_CENTRE),
        )

    def shapes(self, rois: Shape, pts: Shape, pts_feature: Shape) -> list[OutputShape]:
        check_shape("rois", rois, "R", 7)
        check_shape("pts", pts, "P", 3)
        check_shape("pts_feature", pts_feature, pts[0], "C")
        return [(rois[0], *self.grid, pts_feature[1])]

    def hits(self, call: Call) -> Hits:
        if call.found is None:
            rois, pts, _ = call.arrays
            call.found = Hits.find(rois, pts, self.grid, self.cap, self.z_at_centre)
        return call.found

    def _by_roi(self, pooled: Array) -> Array:
        return pooled.reshape(len(pooled), math.prod(self.grid), pooled.shape[-1])

    def _gradient(self, hits: Hits, grad: Array, features: Array) -> tuple[Array]:
        return (
            hits.gradient(grad, len(features), None if self.average else hits.argmax(features)),
        )

    def forward(self, call: Call, rois: Array, pts: Array, features: Array) -> Any:
        output = call.empty()
        _opsc.pool_forward(*self.hits(call), features, self.average, self._by_roi(output))
        return output

    def backward(
        self, call: Call, grad: Array, rois: Array, pts: Array, features: Array
    ) -> tuple[Array]:
        return self._gradient(self.hits(call), self._by_roi(grad), features)


class RoiawarePool3dSparse(RoiawarePool3d):
    outputs = (np.int32, FLOAT, np.int32)
    static_shapes = False

    def shapes(self, rois: Shape, pts: Shape, pts_feature: Shape) -> list[OutputShape]:
        super().shapes(rois, pts, pts_feature)
        return [(None, 4), (None, pts_feature[1]), (None,)]

    def forward(self, call: Call, rois: Array, pts: Array, features: Array) -> Any:
        hits = self.hits(call)
        pooled = np.empty((len(hits.cells), features.shape[1]), features.dtype)
        _opsc.pool_forward(*hits.packed(), features, self.average, pooled[None])
        coords = np.stack(np.unravel_index(hits.cells, (max(len(rois), 1), *self.grid)), axis=1)
        return coords, pooled, np.diff(hits.starts)

    def backward(
        self, call: Call, grad: Array, rois: Array, pts: Array, features: Array
    ) -> tuple[Array]:
        hits = self.hits(call)
        check_shape("grad_output", grad.shape, len(hits.cells), features.shape[1])
        return self._gradient(hits.packed(), grad[None], features)


@described_by(RoiawarePool3d)
def roiaware_pool3d(
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = 128,
    mode: str | Int = "max",
    *,
    z_origin: str = "bottom",
    out: Array | None = None,
) -> Array:
    """Pool the features of the points in each 3D box onto a grid that turns with the box.

    A point is inside when, in the box's frame, ``|x| < dx/2``, ``|y| < dy/2``, and its height
    above the bottom is from 0 to ``dz``. A NaN coordinate is outside. An empty voxel is 0.

    Parameters
    ----------
    rois : array_like, shape (R, 7)
        ``(x, y, z, dx, dy, dz, yaw)``, with ``z`` at the bottom.
    pts : array_like, shape (P, 3)
    pts_feature : array_like, shape (P, C)
        It alone has a gradient, and sets the dtype of the result.
    out_size : int or (ox, oy, oz)
    max_pts_per_voxel : int or None
        A voxel keeps its first ``max_pts_per_voxel - 1`` points, as in mmcv. None keeps all.
    mode : {"max", "avg", 0, 1}
        For "max", the first maximum takes the whole gradient, and a NaN propagates.
    z_origin : {"bottom", "center"}
        Where ``z`` sits in a box. OpenPCDet's boxes need "center".
    out : ndarray, optional
        A C-contiguous array for the result.

    Returns
    -------
    ndarray, shape (R, ox, oy, oz, C)

    Examples
    --------
    >>> roi, pts = [[0, 0, 0, 4, 2, 2, 0]], [[-1, 0, 1], [1, 0, 1], [1.5, 0, 1]]
    >>> opsc.roiaware_pool3d(roi, pts, [[3], [5], [7]], (2, 1, 1), mode="avg").ravel()
    array([3., 6.])
    """
    op = RoiawarePool3d.parse(out_size, max_pts_per_voxel, mode, z_origin)
    return Call(op, rois, pts, pts_feature).forward(out)


def roiaware_pool3d_backward(
    grad_output: ArrayLike,
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = 128,
    mode: str | Int = "max",
    *,
    z_origin: str = "bottom",
) -> Array:
    """Return the gradient of `roiaware_pool3d`'s features.

    This finds the points of each voxel again. `vjp` keeps them from the forward pass.

    Parameters
    ----------
    grad_output : array_like, shape (R, ox, oy, oz, C)
        The other arguments are those of `roiaware_pool3d`.

    Returns
    -------
    ndarray, shape (P, C)

    Examples
    --------
    >>> roi, pts = [[0, 0, 0, 4, 2, 2, 0]], [[-1, 0, 1], [1, 0, 1], [9, 0, 1]]
    >>> grad = np.ones((1, 1, 1, 1, 1))
    >>> opsc.roiaware_pool3d_backward(grad, roi, pts, [[3], [5], [7]], 1).ravel()
    array([0., 1., 0.])
    """
    op = RoiawarePool3d.parse(out_size, max_pts_per_voxel, mode, z_origin)
    return Call(op, rois, pts, pts_feature).backward(grad_output)[2]


@described_by(RoiawarePool3dSparse)
def roiaware_pool3d_sparse(
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = 128,
    mode: str | Int = "max",
    *,
    z_origin: str = "bottom",
) -> tuple[Array, Array, Array]:
    """Return only the occupied voxels of `roiaware_pool3d`, in row-major order.

    Parameters
    ----------
    rois, pts, pts_feature : array_like, shapes (R, 7), (P, 3) and (P, C)
        These and the options are those of `roiaware_pool3d`.

    Returns
    -------
    coords : ndarray of int32, shape (K, 4)
        The RoI, then the voxel along x, y and z.
    features : ndarray, shape (K, C)
    counts : ndarray of int32, shape (K,)
        How many points each voxel kept.

    Examples
    --------
    >>> roi, pts = [[0, 0, 0, 4, 2, 2, 0]], [[1, 0, 1], [1.5, 0, 1]]
    >>> coords, features, counts = opsc.roiaware_pool3d_sparse(roi, pts, [[5], [7]], (2, 1, 1))
    >>> print(coords, features, counts)
    [[0 1 0 0]] [[7.]] [2]
    """
    op = RoiawarePool3dSparse.parse(out_size, max_pts_per_voxel, mode, z_origin)
    return Call(op, rois, pts, pts_feature).forward()


def roiaware_pool3d_sparse_backward(
    grad_output: ArrayLike,
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = 128,
    mode: str | Int = "max",
    *,
    z_origin: str = "bottom",
) -> Array:
    """Return the gradient of `roiaware_pool3d_sparse`'s features.

    Parameters
    ----------
    grad_output : array_like, shape (K, C)
        The other arguments are those of `roiaware_pool3d_sparse`.

    Returns
    -------
    ndarray, shape (P, C)

    Examples
    --------
    >>> roi, pts = [[0, 0, 0, 4, 2, 2, 0]], [[1, 0, 1], [1.5, 0, 1]]
    >>> opsc.roiaware_pool3d_sparse_backward([[1.0]], roi, pts, [[5], [7]], 1).ravel()
    array([0., 1.])
    """
    op = RoiawarePool3dSparse.parse(out_size, max_pts_per_voxel, mode, z_origin)
    return Call(op, rois, pts, pts_feature).backward(grad_output)[2]
