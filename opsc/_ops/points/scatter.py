"""Reducing the features of points by their voxels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty, trimmed
from opsc._core.call import Call
from opsc._core.checks import COUNT_LIMIT, Array, Shape, check_shape, choice, flag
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


class _Voxels(NamedTuple):
    """The operator's last three outputs, and the points of each voxel, as in `Hits`."""

    cells: Array
    voxel_of_point: Array
    counts: Array
    starts: Array
    points: Array

    def hits(self) -> Hits:
        return Hits(np.arange(len(self.counts), dtype=np.int64), self.starts, self.points)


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
    runs_on_gpu = True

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

    def for_gpu(self) -> Operator:
        return _ScatterOnGpu(self)

    def sorted(self, coors: Array) -> _Voxels:
        count, drops = len(coors), _opsc.DROP_MARKED if self.only_marks else _opsc.DROP_NEGATIVE
        rule = _opsc.KEEP_NEGATIVE if self.keeps_negative else drops
        voxel_of_point, cells, counts = (empty(coors, s) for s in ((count,), coors.shape, (count,)))
        starts, points = (empty(coors, (size,), np.int64) for size in (count + 1, count))
        try:
            voxels, kept = _opsc.sort_by_voxel(
                coors, rule, voxel_of_point, starts, points, cells, counts
            )
        except ValueError:
            if count > COUNT_LIMIT:
                raise
            raise ValueError(
                "coors has negative cells other than voxelization's mark, (-1, -1, -1): pass "
                "keep_negative=True to keep their points, or keep_negative=False to drop them"
            ) from None
        cells, counts = trimmed(cells, voxels), trimmed(counts, voxels)
        return _Voxels(cells, voxel_of_point, counts, starts[: voxels + 1], points[:kept])

    def recover(self, feats: Array, coors: Array) -> Arrays:
        return *self.sorted(coors).hits(), no_winners(feats)

    def with_winners(self, inputs: Arrays, saved: Arrays) -> Arrays:
        if self.reduction != _opsc.REDUCE_MAXIMUM or len(saved[3]):
            return saved
        return *saved[:3], Hits(*saved[:3]).argmax(inputs[0])

    def forward(self, call: Call, feats: Array, coors: Array) -> tuple[Array, ...]:
        voxels = self.sorted(coors)
        hits = voxels.hits()
        output = empty(feats, (len(hits.cells), feats.shape[1]))
        _opsc.pool_forward(*hits, feats, self.reduction, output[None])
        return output, *voxels[:3], *hits, no_winners(feats)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        hits, grad, feats = Hits(*saved[:3]), grads[0], inputs[0]
        is_maximum = self.reduction == _opsc.REDUCE_MAXIMUM
        winners = self.with_winners(inputs, saved)[3] if is_maximum else None
        return [
            hits.gradient(grad[None], len(feats), winners, self.reduction == _opsc.REDUCE_SUM),
            None,
        ]

    def is_linear_in(self, name: str) -> bool:
        return self.reduction != _opsc.REDUCE_MAXIMUM


@dataclass(eq=False, repr=False)
class _ScatterOnGpu(Operator):
    """It saves the state of csrc/kernels/points/pool.h in place of the hits."""

    scatter: DynamicScatter

    name, inputs, outputs = DynamicScatter.name, DynamicScatter.inputs, DynamicScatter.outputs
    saved = {"state": Typed()}
    static_shapes = False

    def shapes(self, feats: Shape, coors: Shape) -> list[OutputShape]:
        return [*self.scatter.shapes(feats, coors)[: len(self.outputs)], (Unknown("state"),)]

    def _words_per_voxel(self, feats: Array) -> int:
        return 1 + feats.shape[1] * (self.scatter.reduction == _opsc.REDUCE_MAXIMUM)

    def output_shape_from(self, inputs: Arrays, saved: Arrays) -> Shape:
        feats = inputs[0]
        return (len(saved[0]) - len(feats)) // self._words_per_voxel(feats), feats.shape[1]

    def forward(self, call: Call, feats: Array, coors: Array) -> tuple[Array, ...]:
        voxels = self.scatter.sorted(coors)
        output = empty(feats, (len(voxels.counts), feats.shape[1]))
        state = empty(coors, (len(feats) + len(output) * self._words_per_voxel(feats),))
        lists = voxels.voxel_of_point, voxels.starts, voxels.points
        _opsc.gpu_scatter_forward(feats, output, state, self.scatter.reduction, *lists)
        return output, *voxels[:3], state

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        gradient = empty(inputs[0], inputs[0].shape)
        _opsc.gpu_scatter_backward(gradient, grads[0], saved[0], self.scatter.reduction)
        return [gradient, None]

    def unread_input(self, needed: Needed, has_winners: bool = False) -> int | None:
        return super().unread_input(needed, has_winners=True)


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
