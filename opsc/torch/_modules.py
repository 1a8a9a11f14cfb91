"""mmcv's modules, with its constructor arguments and attributes."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsc._checks import choice, numbers_per_axis
from opsc._ops.points.voxelization import count_cells
from opsc.torch._functions import FUNCTIONS


class _Module(torch.nn.Module):
    def extra_repr(self) -> str:
        names = inspect.signature(type(self)).parameters
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))


class PSAMask(_Module):
    """`opsc.psa_mask` as a module."""

    def __init__(self, psa_type: str, mask_size: Any = None) -> None:
        super().__init__()
        self.psa_type_enum = choice("psa_type", psa_type, {"collect": 0, "distribute": 1})
        self.psa_type = psa_type
        self.mask_size = mask_size

    def forward(self, input: Tensor) -> Tensor:
        return FUNCTIONS["psa_mask"](input, self.psa_type_enum, self.mask_size)


class Correlation(_Module):
    """`opsc.correlation` as a module."""

    def __init__(
        self,
        kernel_size: int = 1,
        max_displacement: int = 1,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        dilation_patch: int = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.max_displacement = max_displacement
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.dilation_patch = dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return FUNCTIONS["correlation"](
            input1,
            input2,
            self.kernel_size,
            self.max_displacement,
            self.stride,
            self.padding,
            self.dilation,
            self.dilation_patch,
        )


class RoIAwarePool3d(_Module):
    """`opsc.roiaware_pool3d` as a module. Its `mode` attribute is 0 for max and 1 for avg."""

    def __init__(
        self, out_size: int | Sequence[int], max_pts_per_voxel: int = 128, mode: str = "max"
    ) -> None:
        super().__init__()
        self.out_size = out_size
        self.max_pts_per_voxel = max_pts_per_voxel
        self.mode = choice("mode", mode, {"max": 0, "avg": 1})

    def forward(self, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
        return FUNCTIONS["roiaware_pool3d"](
            rois, pts, pts_feature, self.out_size, self.max_pts_per_voxel, self.mode
        )


class RoIPointPool3d(_Module):
    """`opsc.roipoint_pool3d` as a module."""

    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        return FUNCTIONS["roipoint_pool3d"](
            points, point_features, boxes3d, self.num_sampled_points
        )


class Voxelization(_Module):
    """`opsc.voxelization` as a module. `max_voxels` may be a pair, for training and evaluation."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int | Sequence[int | None] | None = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.max_num_points = max_num_points
        self.max_voxels = (
            tuple(max_voxels) if isinstance(max_voxels, Sequence) else (max_voxels, max_voxels)
        )
        self.deterministic = deterministic
        size = numbers_per_axis("voxel_size", voxel_size, 3)
        limits = numbers_per_axis("point_cloud_range", point_cloud_range, 6)
        self.grid_size = torch.tensor(count_cells(size, limits, np.dtype(np.float32)))
        self.pcd_shape = [1, self.grid_size[1], self.grid_size[0]]

    def forward(self, input: Tensor) -> Any:
        max_voxels = self.max_voxels[0 if self.training else 1]
        return FUNCTIONS["voxelization"](
            input, self.voxel_size, self.point_cloud_range, self.max_num_points, max_voxels
        )
