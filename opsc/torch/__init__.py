"""Every operator on CPU tensors, under mmcv's names, signatures and return values.

Examples
--------
>>> import torch, opsc.torch
>>> box = torch.tensor([0.0, 0, 2, 1, 0], requires_grad=True)
>>> opsc.torch.diff_iou_rotated_2d(box, torch.tensor([0.0, 0, 4, 4, 0])).backward()
>>> box.grad.tolist()
[0.0, 0.0, 0.0625, 0.125, 0.0]
"""

# The classes stand here because stored models name this module, and inspect.getsource looks for a
# class in the module that it names.

from __future__ import annotations

import inspect as _inspect
import typing as _t
from collections.abc import Sequence as _Sequence

import numpy as _np

from opsc import _extras
from opsc._core import checks as _checks
from opsc._core import registry as _registry
from opsc._ops.points.voxelization import count_cells as _count_cells

_extras.require("torch", "torch")

import torch as _torch  # noqa: E402

from opsc.torch import _stored  # noqa: E402
from opsc.torch._functions import FUNCTIONS as _FUNCTIONS  # noqa: E402

_stored.define_old_operators()


class _Module(_torch.nn.Module):
    def extra_repr(self) -> str:
        names = _inspect.signature(type(self)).parameters
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))


class PSAMask(_Module):
    """`opsc.psa_mask` as a module."""

    def __init__(
        self, psa_type: _t.Literal["collect", "distribute"], mask_size: _t.Any = None
    ) -> None:
        super().__init__()
        self.psa_type_enum = _checks.choice("psa_type", psa_type, {"collect": 0, "distribute": 1})
        self.psa_type = psa_type
        self.mask_size = mask_size

    def forward(self, input: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["psa_mask"](input, self.psa_type_enum, self.mask_size)


class Correlation(_Module):
    """`opsc.correlation` as a module."""

    def __init__(
        self,
        kernel_size: _checks.Ints = 1,
        max_displacement: _checks.Ints = 1,
        stride: _checks.Ints = 1,
        padding: _checks.Ints = 0,
        dilation: _checks.Ints = 1,
        dilation_patch: _checks.Ints = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.max_displacement = max_displacement
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.dilation_patch = dilation_patch

    def forward(self, input1: _torch.Tensor, input2: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["correlation"](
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
        self,
        out_size: int | _Sequence[int],
        max_pts_per_voxel: int | None = 128,
        mode: _t.Literal["max", "avg"] = "max",
    ) -> None:
        super().__init__()
        self.out_size = out_size
        self.max_pts_per_voxel = max_pts_per_voxel
        self.mode = _checks.choice("mode", mode, {"max": 0, "avg": 1})

    def forward(
        self, rois: _torch.Tensor, pts: _torch.Tensor, pts_feature: _torch.Tensor
    ) -> _torch.Tensor:
        return _FUNCTIONS["roiaware_pool3d"](
            rois, pts, pts_feature, self.out_size, self.max_pts_per_voxel, self.mode
        )


class RoIPointPool3d(_Module):
    """`opsc.roipoint_pool3d` as a module."""

    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: _torch.Tensor, point_features: _torch.Tensor, boxes3d: _torch.Tensor
    ) -> tuple[_torch.Tensor, _torch.Tensor]:
        return _FUNCTIONS["roipoint_pool3d"](
            points, point_features, boxes3d, self.num_sampled_points
        )


class Voxelization(_Module):
    """`opsc.voxelization` as a module. `max_voxels` may be a pair, for training and evaluation."""

    def __init__(
        self,
        voxel_size: _Sequence[float],
        point_cloud_range: _Sequence[float],
        max_num_points: int | None,
        max_voxels: int | _Sequence[int | None] | None = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.max_num_points = max_num_points
        self.max_voxels = (
            tuple(max_voxels) if isinstance(max_voxels, _Sequence) else (max_voxels, max_voxels)
        )
        self.deterministic = deterministic
        size = _checks.numbers_per_axis("voxel_size", voxel_size, 3)
        limits = _checks.numbers_per_axis("point_cloud_range", point_cloud_range, 6)
        self.grid_size = _torch.tensor(_count_cells(size, limits, _np.dtype(_np.float32)))
        self.pcd_shape = [1, self.grid_size[1], self.grid_size[0]]

    def forward(self, input: _torch.Tensor) -> _t.Any:
        max_voxels = self.max_voxels[0 if self.training else 1]
        return _FUNCTIONS["voxelization"](
            input, self.voxel_size, self.point_cloud_range, self.max_num_points, max_voxels
        )


if _t.TYPE_CHECKING:
    from opsc._stubs.torch import *  # noqa: F403
else:
    _modules = {module.__name__: module for module in _Module.__subclasses__()}
    __all__ = _registry.publish(globals(), _modules | _FUNCTIONS)
