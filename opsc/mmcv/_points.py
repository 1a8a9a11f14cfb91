"""mmcv's searches and groupings of points, with the liberties that trained models take."""

import functools
import math
import warnings
from typing import Any

import torch
from torch import Tensor

import opsc.torch
from opsc.mmcv._rows import in_dtype_of
from opsc.torch._functions.derived import constant
from opsc.torch._versions import is_compiling


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "As in mmcv's CUDA, points of more than 3 coordinates are read as if their memory held "
        "points of 3. Trained DGCNNs depend on that; opsc.torch finds the true neighbours.",
        stacklevel=2,
    )


def _as_xyz(cloud: Tensor) -> Tensor:
    if not isinstance(cloud, Tensor) or cloud.ndim < 2 or cloud.shape[-1] <= 3:
        return cloud
    if not is_compiling():
        _warn_once()
    shape = (*cloud.shape[:-1], 3)
    return cloud.flatten()[: math.prod(shape)].view(shape)


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    return opsc.torch.furthest_point_sample(_as_xyz(points_xyz), num_points)


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    clouds = [xyz, xyz if center_xyz is None else center_xyz]
    points, centres = (_as_xyz(cloud.mT if transposed else cloud) for cloud in clouds)
    return opsc.torch.knn(k, points, centres)


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    return opsc.torch.three_nn(*[_as_xyz(constant(cloud)) for cloud in (target, source)])


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    arrays = _as_xyz(xyz), _as_xyz(center_xyz), xyz_batch_cnt, center_xyz_batch_cnt
    return opsc.torch.ball_query(min_radius, max_radius, sample_num, *arrays)


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """A stacked index beyond its cloud gives 0."""
    sizes, counts = features_batch_cnt, indices_batch_cnt
    if (
        sizes is not None
        and counts is not None
        and indices.ndim == 2
        and sizes.shape == counts.shape
    ):
        rows = torch.arange(indices.shape[0], device=indices.device)
        cloud_of_row = torch.searchsorted(counts.flatten().cumsum(0), rows, right=True)
        limits = torch.cat([sizes.flatten(), sizes.new_zeros(1)])[cloud_of_row]
        indices = torch.where(indices < limits[:, None], indices, -1)
    return opsc.torch.grouping_operation(features, indices, sizes, counts)


def roipoint_pool3d_forward(
    self: Any, points: Tensor, point_features: Tensor, boxes3d: Tensor
) -> tuple[Tensor, Tensor]:
    pooled, empty = opsc.torch.RoIPointPool3d.forward(self, points, point_features, boxes3d)
    return in_dtype_of(point_features, pooled), empty
