"""Reducing the features of points by their voxels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import Array, Shape, check_shape, choice, flag
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Index,
    Needed,
    Operator,
    OutputShape,
    Typed,
    Unknown,
)
from opsc._core.registry import described_by
from opsc._ops.points.hits import SAVED, Hits, no_winners

_REDUCTIONS = {"max": _opsc.REDUCE_MAXIMUM, "mean": _opsc.REDUCE_MEAN, "sum": _opsc.REDUCE_SUM}


def sort_by_voxel(coors: Array, keep_negative: bool) -> tuple[Hits, Array]:
    """The points of each voxel, and the voxel of each point."""
    count = len(coors)
    voxel_of_point = np.empty(count, np.int32)
    starts, points = np.empty(count + 1, np.int64), np.empty(count, np.int64)
    voxels = _opsc.sort_by_voxel(coors, keep_negative, voxel_of_point, starts, points)
    cells = np.arange(voxels, dtype=np.int64)
    return Hits(cells, starts[: voxels + 1], points[: starts[voxels]]), voxel_of_point


def _check_marks(coors: Array, dropped: int) -> None:
    """Each of the dropped rows must end in the mark, and have no other negative entry."""
    ends = coors[:, -3:]
    marks = dropped * ends.shape[1]
    if dropped and not marks == np.count_nonzero(ends == -1) == np.count_nonzero(coors < 0):
        raise ValueError(
            "coors has negative cells other than voxelization's mark, (-1, -1, -1): pass "
            "keep_negative=True to keep their points, or keep_negative=False to drop them"
        )


@dataclass(eq=False, repr=False)
class DynamicScatter(Operator):
    reduction: int
    keeps_negative: bool
    only_marks: bool  # a negative entry must belong to voxelization's mark

    name = "dynamic_scatter"
    inputs = {"feats": Float(grad=True), "coors": Index(lowest=-(2**31), dtype=np.int32)}
    outputs = {
        "voxel_feats": Float(grad=True),
        "voxel_coors": Typed(),
        "point2voxel_map": Typed(),
        "counts": Typed(),
    }
    saved = SAVED
    static_shapes = False

    @classmethod
    def parse(cls, reduce_type: str, keep_negative: bool | None) -> DynamicScatter:
        keeps = keep_negative is not None and flag("keep_negative", keep_negative)
        return cls(choice("reduce_type", reduce_type, _REDUCTIONS), keeps, keep_negative is None)

    def shapes(self, feats: Shape, coors: Shape) -> list[OutputShape]:
        check_shape("feats", feats, "N", "C")
        check_shape("coors", coors, feats[0], "D")
        voxels, starts, hits = (
            Unknown(name, feats[0] + 1) for name in ("voxels", "starts", "hits")
        )
        outputs: list[OutputShape] = [(voxels, feats[1]), (voxels, coors[1]), feats[:1], (voxels,)]
        return [*outputs, (voxels,), (starts,), (hits,), (Unknown("winners"), feats[1])]

    def _sorted(self, coors: Array) -> tuple[Hits, Array]:
        hits, voxel_of_point = sort_by_voxel(coors, self.keeps_negative)
        if self.only_marks:
            _check_marks(coors, len(coors) - len(hits.points))
        return hits, voxel_of_point

    def recover(self, feats: Array, coors: Array) -> Arrays:
        return *self._sorted(coors)[0], no_winners(feats)

    def with_winners(self, inputs: Arrays, saved: Arrays) -> Arrays:
        if self.reduction != _opsc.REDUCE_MAXIMUM or len(saved[3]):
            return saved
        return *saved[:3], Hits(*saved[:3]).argmax(inputs[0])

    def forward(self, call: Call, feats: Array, coors: Array) -> tuple[Array, ...]:
        hits, voxel_of_point = self._sorted(coors)
        output = np.empty((len(hits.cells), feats.shape[1]), feats.dtype)
        _opsc.pool_forward(*hits, feats, self.reduction, output[None])
        voxel_coors = coors.take(hits.points.take(hits.starts[:-1]), 0)
        return output, voxel_coors, voxel_of_point, np.diff(hits.starts), *hits, no_winners(feats)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        hits, grad, feats = Hits(*saved[:3]), grads[0], inputs[0]
        if self.reduction == _opsc.REDUCE_SUM:  # as the mean of voxels of one point each
            owners = np.repeat(hits.cells, np.diff(hits.starts))
            hits = Hits(owners, np.arange(len(owners) + 1, dtype=np.int64), hits.points)
        is_maximum = self.reduction == _opsc.REDUCE_MAXIMUM
        winners = self.with_winners(inputs, saved)[3] if is_maximum else None
        return [hits.gradient(grad[None], len(feats), winners), None]

    def is_linear_in(self, name: str) -> bool:
        return self.reduction != _opsc.REDUCE_MAXIMUM


@described_by(DynamicScatter)
def dynamic_scatter(
    feats: ArrayLike,
    coors: ArrayLike,
    reduce_type: Literal["max", "mean", "avg", "sum"] = "max",
    *,
    keep_negative: bool | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Reduce the features of the points in each occupied voxel.

    Parameters
    ----------
    feats : array_like, shape (N, C)
        Each point's features.
    coors : array_like of int, shape (N, D)
        Each point's voxel, as from ``voxelization(..., max_points=-1)``. For a batch, put its index
        in a first column.
    reduce_type : {"max", "mean", "avg", "sum"}
        The first maximum takes the gradient, and a NaN propagates.
    keep_negative : bool or None
        True keeps cells below the origin, and False drops a point with any negative entry. None
        drops those that `voxelization` marked as off its grid, with -1 in the last three columns
        (or in all, if there are fewer), and raises ValueError for any other negative entry.

    Returns
    -------
    voxel_feats : ndarray, shape (V, C)
    voxel_coors : ndarray of int32, shape (V, D)
        In lexicographic order.
    point2voxel_map : ndarray of int32, shape (N,)
        Each point's row in those, or -1.
    counts : ndarray of int32, shape (V,)

    Examples
    --------
    >>> feats, coors = [[1], [2], [4], [8]], [[3, 0], [0, 7], [3, 0], [-1, -1]]
    >>> [part.tolist() for part in opsc.dynamic_scatter(feats, coors, "mean")]
    [[[2.0], [2.5]], [[0, 7], [3, 0]], [1, 0, 1, -1], [1, 2]]
    >>> opsc.dynamic_scatter_backward(1.0, feats, coors, "mean").ravel()
    array([0.5, 1. , 0.5, 0. ])

    To thin a cloud to the mean of each cell:

    >>> points, size = np.array([[-0.75, 0.25], [0.25, 0.25], [-0.625, 0.0]]), 0.5
    >>> cells = np.floor(points / size).astype(int)
    >>> opsc.dynamic_scatter(points, cells, "mean", keep_negative=True)[0].tolist()
    [[-0.6875, 0.125], [0.25, 0.25]]
    """
    return Call(DynamicScatter.parse(reduce_type, keep_negative), feats, coors).forward()
