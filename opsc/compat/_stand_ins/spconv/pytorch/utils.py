"""The voxel generator for tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc.torch._buffers import entry_point
from opsc.torch._functions.derived import DERIVED

from ..utils import Point2VoxelCPU3d


@entry_point
def _generate(pc: Tensor, generator: Point2VoxelCPU3d, empty_mean: bool, with_ids: bool) -> Any:
    voxels, coors, counts = generator._voxels(pc, empty_mean)
    if not with_ids:
        return voxels, coors, counts
    # Numbers the kept voxels and the points' cells together. A point outside gets the last entry.
    cells = torch.cat([coors, DERIVED["voxelization"](pc, *generator._grid, -1)])
    _, distinct, numbers, _ = DERIVED["dynamic_scatter"](pc.new_empty(len(cells), 0), cells, "sum")
    ids, numbers = torch.full((len(distinct) + 1,), -1, device=pc.device), numbers.long()
    ids[numbers[: len(coors)]] = torch.arange(len(coors), device=pc.device)
    return voxels, coors, counts, ids[numbers[len(coors) :]]


class PointToVoxel:
    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        caps = max_num_voxels, max_num_points_per_voxel
        self._generator = Point2VoxelCPU3d(vsize_xyz, coors_range_xyz, num_point_features, *caps)
        self.device, self.grid_size = torch.device(device), self._generator.grid_size

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        return tuple(_generate(pc.float(), self._generator, empty_mean, False))

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        """A point's id is -1 if its voxel was not kept, but not if that was merely full."""
        return tuple(_generate(pc.float(), self._generator, empty_mean, True))


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    spare = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, spare])[pc_voxel_id]
