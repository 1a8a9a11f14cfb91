"""The points in each voxel of each box, and pooling over them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.checks import Array, Shape
from opsc._core.description import Arrays, Float, Geometry, Spec, Typed

_BATCH_HITS = 2**18  # each takes up to 150 bytes during the search


class Hits(NamedTuple):
    """Occupied voxel ``k`` is number ``cells[k]`` and holds ``points[starts[k]:starts[k + 1]]``."""

    cells: Array
    starts: Array
    points: Array

    @classmethod
    def in_batches(
        cls, boxes: Array, points: Array, grid: Shape, cap: int, z_at_centre: bool, rim: float = 0.0
    ) -> Iterator[tuple[slice, Hits]]:
        """Some boxes at a time, with their hits. Usually that is all at once.

        Boxes may each hold the whole cloud, and all their hits would then dwarf any result.
        """
        (ox, oy, oz), most = grid, max(_BATCH_HITS, 2 * len(points))
        batch = slice(0, len(boxes))
        while True:
            size = batch.stop - batch.start
            limit = most if size > 1 else sys.maxsize
            found = _opsc.find_hits(
                boxes[batch], points[:, :3], ox, oy, oz, cap, z_at_centre, rim, limit
            )
            if found is None:
                batch = slice(batch.start, batch.start + max(size // 4, 1))
                continue
            yield batch, cls(*found)
            if batch.stop == len(boxes):
                return
            size *= 2 if len(found[2]) <= most // 2 else 1
            batch = slice(batch.stop, min(batch.stop + size, len(boxes)))

    @classmethod
    def from_rows(cls, cells: Array, rows: Array, used: Array) -> Hits:
        """Voxel ``k`` holds ``rows[k][used[k]]``."""
        starts = np.concatenate([[0], used.sum(1).cumsum(dtype=np.int64)])
        return cls(cells, starts, rows[used].astype(np.int64))

    def packed(self) -> Hits:
        """The same hits, with the occupied voxels numbered from 0."""
        return self._replace(cells=np.arange(len(self.cells), dtype=np.int64))

    def argmax(self, features: Array) -> Array:
        """For each occupied voxel and channel, the point that has the first maximum."""
        winners = empty(features, (len(self.cells), features.shape[1]), np.int32)
        _opsc.pool_argmax(*self, features, winners)
        return winners

    def gradient(
        self, grad: Array, point_count: int, argmax: Array | None = None, is_sum: bool = False
    ) -> Array:
        """Sends (boxes, voxels, C) back to the points: to the winners if given, else to all."""
        evenly = _opsc.REDUCE_SUM if is_sum else _opsc.REDUCE_MEAN
        reduction = evenly if argmax is None else _opsc.REDUCE_MAXIMUM
        grad_features = empty(grad, (point_count, grad.shape[2]))
        _opsc.pool_backward(*self, grad, reduction, argmax, grad_features)
        return grad_features


class Saved(NamedTuple):
    """What a pooling saves. Of several batches it has no points, and only if asked has winners."""

    hits: Hits
    winners: Array

    @classmethod
    def of(cls, arrays: Arrays) -> Saved:
        cells, starts, points, winners = arrays
        return cls(Hits(cells, starts, points), winners)

    @property
    def has_points(self) -> bool:
        return len(self.hits.points) == self.hits.starts[-1]


# What RoI-aware pooling takes, on either processor.
INPUTS: dict[str, Spec] = {
    "rois": Geometry(row=(7,), flat=True),
    "pts": Geometry(row=(3,), flat=True),
    "pts_feature": Float(grad=True),
}
SAVED: dict[str, Spec] = {**dict.fromkeys(Hits._fields, Typed(dtype=np.int64)), "winners": Typed()}


def no_winners(features: Array) -> Array:
    return np.empty((0, features.shape[1]), np.int32)
