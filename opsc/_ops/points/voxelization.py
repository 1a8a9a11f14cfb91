"""Grouping of points by the cell of a regular grid."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty, trimmed
from opsc._core.call import Call
from opsc._core.checks import (
    COUNT_LIMIT,
    Array,
    Dtype,
    Int,
    Shape,
    check_points,
    integer,
    numbers_per_axis,
)
from opsc._core.description import (
    Float,
    Operator,
    OutputShape,
    Typed,
    Unknown,
)
from opsc._core.registry import described_by

VoxelSize: TypeAlias = float | Sequence[float] | Array
Range: TypeAlias = Sequence[float] | Array


@functools.lru_cache(maxsize=16)
def count_cells(size: tuple[float, ...], limits: tuple[float, ...], dtype: Dtype) -> list[int]:
    """The grid along x, y and z. It is computed in `dtype` so that float32 agrees with mmcv."""
    with np.errstate(all="ignore"):
        low, high = np.array(limits, dtype).reshape(2, 3)
        cells = ((high - low) / np.array(size, dtype)).tolist()
    if not all(0.5 <= count <= _opsc.MAX_GRID_CELLS for count in cells):
        raise ValueError(
            f"coors_range and voxel_size must give 1 to 2**30 voxels on each axis, got {cells}"
        )
    return [math.floor(count + 0.5) for count in cells]


@functools.lru_cache(maxsize=16)
def _axes(
    size: tuple[float, ...], limits: tuple[float, ...], dtype: Dtype
) -> list[tuple[float, float, float, int]]:
    """For the kernel: each axis's origin, end, voxel size and voxels.

    A range that stops within a voxel has no end, since the grid then stops elsewhere.
    """
    axes, rounding = [], 4 * float(np.finfo(dtype).eps)
    for low, high, step, cells in zip(limits, limits[3:], size, count_cells(size, limits, dtype)):
        is_whole = abs(low + cells * step - high) <= rounding * (abs(low) + abs(high))
        axes.append((low, high if is_whole else -math.inf, step, cells))
    return axes


@dataclass(eq=False, repr=False)
class DynamicVoxelization(Operator):
    size: tuple[float, ...]
    limits: tuple[float, ...]

    name = "dynamic_voxelization"
    inputs = {"points": Float(row=(3,))}
    outputs = {"coors": Typed(dtype=np.int32)}
    runs_on_gpu = True

    @staticmethod
    def parse(
        voxel_size: object, coors_range: object, max_points: Int | None, max_voxels: Int | None
    ) -> DynamicVoxelization:
        size = numbers_per_axis("voxel_size", voxel_size, 3)
        if min(size) <= 0:
            raise ValueError(f"voxel_size must be positive, got {size}")
        limits = numbers_per_axis("coors_range", coors_range, 6)
        points = COUNT_LIMIT if max_points is None else integer("max_points", max_points, -1)
        voxels = COUNT_LIMIT
        if max_voxels is not None:
            voxels = integer("max_voxels", max_voxels, -1, COUNT_LIMIT)
        if points == -1 or voxels == -1:
            return DynamicVoxelization(size, limits)
        return HardVoxelization(size, limits, points, voxels)

    def shapes(self, points: Shape) -> list[OutputShape]:
        check_points("points", points, "P")
        return [(points[0], 3)]

    def forward(self, call: Call, points: Array) -> Any:
        x, y, z = _axes(self.size, self.limits, points.dtype)
        coordinates = empty(points, (len(points), 3), np.int32)
        _opsc.locate_voxels(points[:, :3], coordinates, *x, *y, *z)
        return coordinates


@dataclass(eq=False, repr=False)
class HardVoxelization(DynamicVoxelization):
    max_points: int  # COUNT_LIMIT for no cap
    max_voxels: int

    name = "hard_voxelization"
    outputs = {"voxels": Float(), "coors": Typed(dtype=np.int32), "counts": Typed(dtype=np.int32)}
    static_shapes = False

    def shapes(self, points: Shape) -> list[OutputShape]:
        super().shapes(points)
        voxels = Unknown("voxels")
        slots = Unknown("fullest") if self.max_points == COUNT_LIMIT else self.max_points
        return [(voxels, slots, points[1]), (voxels, 3), (voxels,)]

    def forward(self, call: Call, points: Array) -> Any:
        capacity = min(self.max_voxels, len(points))
        cell_of_point = super().forward(call, points)
        slots, cells, counts = (
            empty(cell_of_point, shape) for shape in ((len(points), 2), (capacity, 3), (capacity,))
        )
        used, fullest = _opsc.assign_slots(cell_of_point, self.max_points, slots, cells, counts)
        width = fullest if self.max_points == COUNT_LIMIT else self.max_points
        voxels = empty(points, (used, width, points.shape[1]))
        _opsc.fill_slots(points, slots, voxels)
        return voxels, trimmed(cells, used), trimmed(counts, used)


@overload
def voxelization(  # type: ignore[overload-overlap]
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Literal[-1],
    max_voxels: Int | None = None,
) -> Array: ...
@overload
def voxelization(  # type: ignore[overload-overlap]
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Int | None = None,
    *,
    max_voxels: Literal[-1],
) -> Array: ...
@overload
def voxelization(  # type: ignore[overload-overlap]
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Int | None,
    max_voxels: Literal[-1],
) -> Array: ...
@overload
def voxelization(
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Int | None = None,
    max_voxels: Int | None = None,
) -> tuple[Array, Array, Array]: ...
@described_by(DynamicVoxelization, HardVoxelization)
def voxelization(
    points: ArrayLike,
    voxel_size: VoxelSize,
    coors_range: Range,
    max_points: Int | None = None,
    max_voxels: Int | None = None,
) -> Any:
    """Group points by voxel. Memory follows the number of points, not the size of the grid.

    A point's voxel is ``floor((point - low) / voxel_size)``, computed in the dtype of the points.
    The grid has ``round((high - low) / voxel_size)`` voxels on each axis. Where the range is whole
    voxels, a point below ``high`` is on the grid, however that quotient rounds.

    Parameters
    ----------
    points : array_like, shape (P, C)
        x, y and z, then any features. Points off the grid, or with a NaN coordinate, are dropped.
    voxel_size : float or (x, y, z)
        A voxel's sides, in the units of the points.
    coors_range : (x_low, y_low, z_low, x_high, y_high, z_high)
        The corners of the grid.
    max_points, max_voxels : int or None
        The first `max_voxels` voxels to appear each keep their first `max_points` points. None
        keeps all. If either is -1, the voxelization is dynamic.

    Returns
    -------
    voxels : ndarray, shape (K, max_points, C)
        Padded with zeros. Without `max_points`, the fullest voxel sets the second axis.
    coors : ndarray of int32, shape (K, 3)
        ``(z, y, x)``. Dynamic voxelization returns only this, for each point: shape (P, 3), with
        -1 for a dropped point.
    counts : ndarray of int32, shape (K,)

    Examples
    --------
    >>> points = [[2.5, 0.5, 0.5], [0.5, 1.5, 0.5], [2.7, 0.1, 0.1]]
    >>> voxels, coors, counts = opsc.voxelization(points, 1.0, (0, 0, 0, 4, 4, 4))
    >>> print(coors.tolist(), counts)
    [[0, 0, 2], [0, 1, 0]] [2 1]
    """
    op = DynamicVoxelization.parse(voxel_size, coors_range, max_points, max_voxels)
    return Call(op, points).forward()
