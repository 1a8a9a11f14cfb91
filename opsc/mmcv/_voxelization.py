"""Voxelization on the grid that mmcv's and mmdet3d's modules report, and scattering by voxel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import opsc.torch
from opsc._core.checks import check_shape, choice, integer, numbers_per_axis
from opsc.torch._functions.derived import DERIVED


def _range_of_whole_voxels(voxel_size: object, coors_range: object) -> list[float]:
    """The modules round half a voxel to even, in float32, and models size their maps from that.

    mmcv's kernel rounds it up, as opsc does, and so can give an index beyond those maps.
    """
    size = np.array(numbers_per_axis("voxel_size", voxel_size, 3))
    low, high = np.reshape(numbers_per_axis("coors_range", coors_range, 6), (2, 3))
    with np.errstate(all="ignore"):
        exact = (np.float32(high) - np.float32(low)) / np.float32(size)
        cells = np.maximum(np.round(exact), exact >= 0.5)  # half a voxel works as one in mmcv
        return [*low.tolist(), *(low + cells * size).tolist()]


def voxelization(
    points: Tensor,
    voxel_size: Any,
    coors_range: Any,
    max_points: int | None = 35,
    max_voxels: int | None = 20000,
    deterministic: bool = True,
) -> Any:
    limits = _range_of_whole_voxels(voxel_size, coors_range)
    return opsc.torch.voxelization(points, voxel_size, limits, max_points, max_voxels)


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    choice("NDim", NDim, {3: None})
    found = voxelization(points, voxel_size, coors_range, -1, -1)
    check_shape("coors", coors.shape, *found.shape)
    coors.copy_(found)


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    """Fills the first `voxel_num` rows of the three buffers."""
    choice("NDim", NDim, {3: None})
    max_points = integer("max_points", max_points, 0)
    max_voxels = integer("max_voxels", max_voxels, 0, 2**31 - 1)
    results = voxelization(points, voxel_size, coors_range, max_points, max_voxels)
    buffers = {"voxels": voxels, "coors": coors, "num_points_per_voxel": num_points_per_voxel}
    for (name, buffer), result in zip(buffers.items(), results):
        check_shape(name, buffer.shape, max_voxels, *result.shape[1:])
    for buffer, result in zip(buffers.values(), results):
        buffer[: len(result)] = result
    voxel_num.fill_(len(results[0]))


def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    voxel_feats, voxel_coors, *rest = DERIVED["dynamic_scatter"](
        feats.detach(), coors, reduce_type, keep_negative=False
    )
    return [voxel_feats, voxel_coors.to(coors.dtype), *rest]


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    """The map from points to voxels serves as their coordinates."""
    check_shape("grad_feats", grad_feats.shape, *feats.shape)
    with torch.enable_grad():
        leaf = feats.detach().requires_grad_()
        reduced = DERIVED["dynamic_scatter"](leaf, coors_idx[:, None], reduce_type)[0]
    check_shape("grad_reduced_feats", grad_reduced_feats.shape, *reduced.shape)
    grad_feats.copy_(torch.autograd.grad(reduced, leaf, grad_reduced_feats)[0])
