"""Part-A2's RoI-aware pooling, dense and sparse."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import (
    COUNT_LIMIT,
    Array,
    Int,
    Ints,
    Shape,
    ZOrigin,
    check_points,
    check_shape,
    choice,
    integer,
    integers,
    is_z_at_centre,
)
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Needed,
    Operator,
    OutputShape,
    Typed,
    Unknown,
)
from opsc._core.registry import described_by
from opsc._ops.points.hits import INPUTS, SAVED, Hits, Saved, no_winners
from opsc._ops.points.roiaware_gpu import PoolingOnGpu

Mode: TypeAlias = Literal["max", "avg", "mean"] | Int
Batch: TypeAlias = tuple[slice, Hits]
AVERAGES = {"max": False, "avg": True, 0: False, 1: True}


def _to_save(boxes: slice, hits: Hits, rois: Array) -> Hits:
    """Of several batches, only the voxels are kept. The backward pass finds their points again."""
    is_all = boxes.stop - boxes.start == len(rois)
    return hits if is_all else hits._replace(points=np.empty(0, np.int64))


@dataclass(eq=False, repr=False)
class RoiawarePool3d(Operator):
    grid: tuple[int, ...]
    cap: int
    average: bool
    z_at_centre: bool

    name = "roiaware_pool3d"
    inputs = INPUTS
    outputs = {"output": Float(grad=True)}
    saved = SAVED
    runs_on_gpu = True
    rim: ClassVar[float] = 0.0  # of each RoI in x and y, which its grid leaves out

    @classmethod
    def parse(
        cls, out_size: Ints, max_pts_per_voxel: Int | None, mode: Mode, z_origin: ZOrigin
    ) -> RoiawarePool3d:
        # mmcv spends one slot of each voxel on its count, and trained models expect that.
        cap = COUNT_LIMIT
        if max_pts_per_voxel is not None:
            cap = integer("max_pts_per_voxel", max_pts_per_voxel, 1, COUNT_LIMIT) - 1
        return cls(
            integers("out_size", out_size, 3, 1),
            cap,
            choice("mode", mode, AVERAGES),
            is_z_at_centre(z_origin),
        )

    def shapes(self, rois: Shape, pts: Shape, pts_feature: Shape) -> list[OutputShape]:
        check_shape("rois", rois, "R", 7)
        check_points("pts", pts, "P")
        check_shape("pts_feature", pts_feature, pts[0], "C")
        # Proposals on a LiDAR frame hold under one hit for each of its points.
        hits = [(Unknown(name, room=2 * pts[0]),) for name in ("voxels", "starts", "hits")]
        return [
            *self._output_shapes(rois[0], pts_feature[1]),
            *hits,
            (Unknown("winners"), pts_feature[1]),
        ]

    def _output_shapes(self, rois: int, channels: int) -> list[OutputShape]:
        return [(rois, *self.grid, channels)]

    def for_gpu(self) -> Operator:
        return PoolingOnGpu(self)

    def batches(self, rois: Array, pts: Array, saved: Saved | None = None) -> Iterable[Batch]:
        if saved and saved.has_points:
            return [(slice(0, len(rois)), saved.hits)]
        return Hits.in_batches(rois, pts, self.grid, self.cap, self.z_at_centre, self.rim)

    def _joined(self, found: list[Batch]) -> Hits:
        if len(found) == 1:
            return found[0][1]
        cells = [hits.cells + boxes.start * math.prod(self.grid) for boxes, hits in found]
        counts = np.concatenate([[0], *[np.diff(hits.starts) for _, hits in found]])
        return Hits(np.concatenate(cells), counts.cumsum(), np.empty(0, np.int64))

    def recover(self, rois: Array, pts: Array, features: Array) -> Arrays:
        found = [(boxes, _to_save(boxes, hits, rois)) for boxes, hits in self.batches(rois, pts)]
        return *self._joined(found), no_winners(features)

    def with_winners(self, inputs: Arrays, saved: Arrays) -> Arrays:
        if self.average:
            return saved
        (rois, pts, features), kept = inputs, Saved.of(saved)
        parts = [hits.argmax(features) for _, hits in self.batches(rois, pts, kept)]
        return *kept.hits, np.concatenate(parts) if parts[1:] else parts[0]

    def _arranged(self, hits: Hits, pooled: Array) -> tuple[Hits, Array]:
        """The hits, and the output or its gradient as (boxes, voxels, C), for the kernels."""
        return hits, pooled.reshape(len(pooled), math.prod(self.grid), pooled.shape[-1])

    def _rows(self, boxes: slice, hits: Hits) -> int:
        """How many rows of the output a batch has."""
        return boxes.stop - boxes.start

    def _pool(
        self, rois: Array, pts: Array, features: Array, out: Array | None, is_seen: bool = False
    ) -> Arrays:
        """The output, and the hits to save.

        Any search may fail, so an `out` that the user can see is written after the last.
        """
        parts, found = [], []
        reduction = _opsc.REDUCE_MEAN if self.average else _opsc.REDUCE_MAXIMUM
        row = features.shape[1:] if out is None else out.shape[1:]
        for boxes, hits in self.batches(rois, pts):
            shape = self._rows(boxes, hits), *row
            if out is not None and (out.shape == shape or not is_seen):
                part = out[boxes]
            else:
                part = empty(features, shape)
                parts.append(part)
            arranged, by_box = self._arranged(hits, part)
            _opsc.pool_forward(*arranged, features, reduction, by_box)
            found.append((boxes, _to_save(boxes, hits, rois)))
        if parts:
            out = parts[0] if out is None and len(parts) == 1 else np.concatenate(parts, out=out)
        assert out is not None
        return out, *self._joined(found), no_winners(features)

    def forward(self, call: Call, rois: Array, pts: Array, features: Array) -> Arrays:
        return self._pool(rois, pts, features, call.empty(), is_seen=call.fills_users_out)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        (rois, pts, features), kept = inputs, Saved.of(saved)
        rows, voxels, total = slice(0, 0), slice(0, 0), None
        for boxes, found in self.batches(rois, pts, kept):
            rows = slice(rows.stop, rows.stop + self._rows(boxes, found))
            voxels = slice(voxels.stop, voxels.stop + len(found.cells))
            hits, grad = self._arranged(found, grads[0][rows])
            winners = None
            if not self.average:
                winners = kept.winners[voxels] if len(kept.winners) else hits.argmax(features)
            own = hits.gradient(grad, len(pts), winners)
            if total is None:
                total = own
                continue
            with np.errstate(invalid="ignore", over="ignore"):
                total = np.add(total, own, dtype=np.float64)
        return [None, None, total]

    def is_linear_in(self, name: str) -> bool:
        return self.average


class RoiawarePool3dSparse(RoiawarePool3d):
    name = "roiaware_pool3d_sparse"
    outputs = {
        "coords": Typed(dtype=np.int32),
        "features": Float(grad=True),
        "counts": Typed(dtype=np.int32),
    }
    static_shapes = runs_on_gpu = False

    def _output_shapes(self, rois: int, channels: int) -> list[OutputShape]:
        voxels = Unknown("voxels")
        return [(voxels, 4), (voxels, channels), (voxels,)]

    def _arranged(self, hits: Hits, pooled: Array) -> tuple[Hits, Array]:
        return hits.packed(), pooled[None]

    def _rows(self, boxes: slice, hits: Hits) -> int:
        return len(hits.cells)

    def forward(self, call: Call, rois: Array, pts: Array, features: Array) -> Arrays:
        pooled, cells, starts, *others = self._pool(rois, pts, features, None)
        coords = np.stack(np.unravel_index(cells, (max(len(rois), 1), *self.grid)), axis=1)
        return coords, pooled, np.diff(starts), cells, starts, *others


@described_by(RoiawarePool3d)
def roiaware_pool3d(
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = None,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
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
        Further columns, such as a LiDAR frame's reflectance, are ignored.
    pts_feature : array_like, shape (P, C)
        It alone has a gradient, and sets the dtype of the result.
    out_size : int or (ox, oy, oz)
    max_pts_per_voxel : int or None
    mode : {"max", "avg", "mean", 0, 1}
        For "max", the first maximum takes the whole gradient, and a NaN propagates.
    z_origin : {"bottom", "center"}
    out : ndarray, optional

    Returns
    -------
    ndarray, shape (R, ox, oy, oz, C)

    Examples
    --------
    >>> roi, pts = [[0, 0, 0, 4, 2, 2, 0]], [[-1, 0, 1], [1, 0, 1], [1.5, 0, 1]]
    >>> opsc.roiaware_pool3d(roi, pts, [[3], [5], [7]], (2, 1, 1), mode="avg").ravel()
    array([3., 6.])
    >>> opsc.roiaware_pool3d_backward(1.0, roi, pts, [[3], [5], [7]], (2, 1, 1)).ravel()
    array([1., 0., 1.])
    """
    op = RoiawarePool3d.parse(out_size, max_pts_per_voxel, mode, z_origin)
    return Call(op, rois, pts, pts_feature).forward(out)


@described_by(RoiawarePool3dSparse)
def roiaware_pool3d_sparse(
    rois: ArrayLike,
    pts: ArrayLike,
    pts_feature: ArrayLike,
    out_size: Ints,
    max_pts_per_voxel: Int | None = None,
    mode: Mode = "max",
    *,
    z_origin: ZOrigin = "bottom",
) -> tuple[Array, Array, Array]:
    """Return only the occupied voxels of `roiaware_pool3d`, in row-major order.

    Parameters
    ----------
    rois, pts, pts_feature : array_like, shapes (R, 7), (P, 3) and (P, C)
        As for `roiaware_pool3d`.
    out_size : int or (ox, oy, oz)
    max_pts_per_voxel : int or None
    mode : {"max", "avg", "mean", 0, 1}
        How the points of a voxel are pooled.
    z_origin : {"bottom", "center"}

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
    >>> opsc.roiaware_pool3d_sparse_backward(1.0, roi, pts, [[5], [7]], (2, 1, 1)).ravel()
    array([0., 1.])
    """
    op = RoiawarePool3dSparse.parse(out_size, max_pts_per_voxel, mode, z_origin)
    return Call(op, rois, pts, pts_feature).forward()
