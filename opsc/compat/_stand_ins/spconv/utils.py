"""The voxel generator for arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsc._core.checks import check_shape, numbers_per_axis
from opsc._ops.points.voxelization import count_cells
from opsc.compat._stand_ins.cumm import tensorview
from opsc.torch._functions.derived import DERIVED


class Point2VoxelCPU3d:
    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        size = numbers_per_axis("vsize_xyz", vsize_xyz, 3)
        limits = numbers_per_axis("coors_range_xyz", coors_range_xyz, 6)
        self._grid, self._caps = (size, limits), (max_num_points_per_voxel, max_num_voxels)
        self.num_point_features = num_point_features
        self.grid_size = count_cells(size, limits, np.dtype(np.float32))[::-1]  # z first

    def _voxels(self, points: Tensor, empty_mean: bool) -> tuple[Tensor, Tensor, Tensor]:
        check_shape("points", points.shape, "N", self.num_point_features)
        voxels, coors, counts = DERIVED["voxelization"](points, *self._grid, *self._caps)
        if empty_mean:
            means = voxels.sum(1, keepdim=True) / counts[:, None, None]
            is_empty = torch.arange(voxels.shape[1], device=voxels.device) >= counts[:, None]
            voxels = torch.where(is_empty[..., None], means, voxels)
        return voxels, coors, counts

    def _views(self, points: Any, empty_mean: bool) -> tuple[Any, ...]:
        tensor = torch.from_numpy(np.require(points.numpy_view(), np.float32, ["C", "W", "A"]))
        return tuple(tensorview.Tensor(part.numpy()) for part in self._voxels(tensor, empty_mean))

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Any, ...]:
        return self._views(points, False)

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> tuple[Any, ...]:
        return self._views(points, True)
