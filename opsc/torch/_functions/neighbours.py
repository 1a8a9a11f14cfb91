"""Searching and grouping point clouds, in mmcv's form."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from opsc.torch._functions.derived import DERIVED, constant

__all__ = ["ball_query", "dynamic_scatter", "grouping_operation", "knn"]


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """The indices of `opsc.knn`, as (B, k, M).

    Parameters
    ----------
    xyz : Tensor, shape (B, N, D)
        The clouds.
    center_xyz : Tensor, shape (B, M, D), optional
        The queries, which are otherwise the points themselves.
    transposed : bool
        True if both have their coordinates first, as (B, D, N).

    Examples
    --------
    >>> cloud = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
    >>> opsc.torch.knn(2, cloud).tolist()
    [[[0, 1, 2], [1, 0, 1]]]
    """
    clouds = [xyz, xyz if center_xyz is None else center_xyz]
    clouds = [cloud.mT if transposed else cloud for cloud in clouds]
    return DERIVED["knn"](*map(constant, clouds), k)[1].mT.contiguous()


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int | None,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """The indices of `opsc.ball_query` or, with both counts, of `opsc.stack_ball_query`.

    As in mmcv, the stacked form ignores `min_radius`, and an empty ball's row starts with -1.

    Parameters
    ----------
    xyz_batch_cnt, center_xyz_batch_cnt : Tensor of int, shape (B,), optional
        For stacked clouds, how many of the rows each has.

    Examples
    --------
    >>> cloud = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
    >>> opsc.torch.ball_query(0, 2, 3, cloud, cloud[:, :1])
    tensor([[[0, 1, 0]]], dtype=torch.int32)
    """
    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        return DERIVED["ball_query"](
            xyz, center_xyz, max_radius, sample_num, min_radius=min_radius
        )[0]
    indices, counts = DERIVED["stack_ball_query"](
        xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, max_radius, sample_num
    )
    return torch.cat([torch.where(counts[:, None] > 0, indices[:, :1], -1), indices[:, 1:]], 1)


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """`opsc.grouping_operation` or, with both counts, `opsc.stack_group_points`.

    Parameters
    ----------
    features : Tensor, shape (B, C, N) or, stacked, (N, C)
        The features of all points.
    indices : Tensor of int, shape (B, M, S) or, stacked, (M, S)
        The S points of each group, counted from the start of their own cloud.
    features_batch_cnt, indices_batch_cnt : Tensor of int, shape (B,), optional
        For stacked clouds, how many of the rows each has.

    Examples
    --------
    >>> opsc.torch.grouping_operation(torch.tensor([[[5.0, 7]]]), torch.tensor([[[1, 1, 0]]]))
    tensor([[[[7., 7., 5.]]]])
    """
    if features_batch_cnt is None or indices_batch_cnt is None:
        return DERIVED["grouping_operation"](features, indices)
    return DERIVED["stack_group_points"](features, indices, features_batch_cnt, indices_batch_cnt)


def dynamic_scatter(
    feats: Tensor,
    coors: Tensor,
    reduce_type: Literal["max", "mean", "avg", "sum"] = "max",
    *,
    keep_negative: bool | None = False,
) -> tuple[Tensor, Tensor]:
    """The features and the coordinates of `opsc.dynamic_scatter`, the latter in `coors`' dtype.

    As in mmcv, by default a point with any negative entry is dropped.

    Examples
    --------
    >>> opsc.torch.dynamic_scatter(torch.tensor([[1.0], [3]]), torch.tensor([[0, 2], [0, 2]]))
    (tensor([[3.]]), tensor([[0, 2]]))
    """
    voxel_feats, voxel_coors, _, _ = DERIVED["dynamic_scatter"](
        feats, coors, reduce_type, keep_negative=keep_negative
    )
    return voxel_feats, voxel_coors.to(coors.dtype)
