"""Operators on points, in mmcv's form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

from torch import Tensor

from opsc._core.checks import ZOrigin
from opsc.torch._functions.derived import DERIVED

__all__ = ["points_in_boxes_all", "points_in_boxes_cpu", "voxelization"]

Numbers: TypeAlias = Sequence[float] | Tensor


def points_in_boxes_all(points: Tensor, boxes: Tensor, *, z_origin: ZOrigin = "bottom") -> Tensor:
    """`opsc.points_in_boxes_all`, as int32.

    Examples
    --------
    >>> points = torch.tensor([[[0.0, 0, 1], [9, 0, 1]]])
    >>> boxes = torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0]]])
    >>> opsc.torch.points_in_boxes_all(points, boxes).tolist()
    [[[1], [0]]]
    """
    return DERIVED["points_in_boxes_all"](points, boxes, z_origin=z_origin).int()


def points_in_boxes_cpu(points: Tensor, boxes: Tensor, *, z_origin: ZOrigin = "bottom") -> Tensor:
    """mmcv's other name for `opsc.points_in_boxes_all`, as int32.

    Examples
    --------
    >>> points = torch.tensor([[[0.0, 0, 1], [9, 0, 1]]])
    >>> boxes = torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0]]])
    >>> opsc.torch.points_in_boxes_cpu(points, boxes).tolist()
    [[[1], [0]]]
    """
    return points_in_boxes_all(points, boxes, z_origin=z_origin)


@overload
def voxelization(  # type: ignore[overload-overlap]
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: Literal[-1],
    max_voxels: int | None = 20000,
    deterministic: bool = True,
) -> Tensor: ...
@overload
def voxelization(  # type: ignore[overload-overlap]
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None = 35,
    *,
    max_voxels: Literal[-1],
    deterministic: bool = True,
) -> Tensor: ...
@overload
def voxelization(  # type: ignore[overload-overlap]
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None,
    max_voxels: Literal[-1],
    deterministic: bool = True,
) -> Tensor: ...
@overload
def voxelization(
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None = 35,
    max_voxels: int | None = 20000,
    deterministic: bool = True,
) -> tuple[Tensor, Tensor, Tensor]: ...
def voxelization(
    points: Tensor,
    voxel_size: float | Numbers,
    coors_range: Numbers,
    max_points: int | None = 35,
    max_voxels: int | None = 20000,
    deterministic: bool = True,
) -> Any:
    """`opsc.voxelization`, with mmcv's caps, which drop points on a real scan.

    Parameters
    ----------
    deterministic : bool
        Has no effect.

    Examples
    --------
    >>> opsc.torch.voxelization(torch.tensor([[0.5, 1.5, 2.5]]), 1, [0, 0, 0, 4, 4, 4], -1)
    tensor([[2, 1, 0]], dtype=torch.int32)
    """
    return DERIVED["voxelization"](points, voxel_size, coors_range, max_points, max_voxels)
