"""Every operator on CPU and CUDA tensors, under mmcv's names, signatures and return values.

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
import math as _math
import typing as _t
from collections.abc import Sequence as _Sequence

import numpy as _np

from opsc import _extras
from opsc._core import checks as _checks
from opsc._imports import publish as _publish
from opsc._ops.points.voxelization import count_cells as _count_cells

_extras.require("torch", "torch")

import torch as _torch  # noqa: E402

from opsc.torch import _docstrings, _flops, _sparse, _stored  # noqa: E402
from opsc.torch._functions import FUNCTIONS as _FUNCTIONS  # noqa: E402

_stored.define_old_operators()
_flops.register_formulas()


class _Module(_torch.nn.Module):
    def extra_repr(self) -> str:
        names = _inspect.signature(type(self)).parameters
        shown = [name for name in names if name in vars(self)]  # not parameters or buffers
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)


def _pair(name: str, value: _checks.Ints, low: int = 1) -> _checks.Shape:
    return _checks.integers(name, value, 2, low)


class PSAMask(_Module):
    """`opsc.psa_mask` as a module.

    Parameters
    ----------
    psa_type : {"collect", "distribute"}
        Whether a position takes from the cells of its mask, or gives to them.

    Examples
    --------
    >>> opsc.torch.PSAMask("collect", (1, 3))(torch.ones(1, 3, 1, 2)).shape
    torch.Size([1, 2, 1, 2])
    """

    def __init__(
        self, psa_type: _t.Literal["collect", "distribute"], mask_size: _t.Any = None
    ) -> None:
        super().__init__()
        self.psa_type_enum = _checks.choice("psa_type", psa_type, {"collect": 0, "distribute": 1})
        self.psa_type = psa_type
        self.mask_size = mask_size

    def forward(self, input: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["psa_mask"](input, psa_type=self.psa_type_enum, mask_size=self.mask_size)


class Correlation(_Module):
    """`opsc.correlation` as a module.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.Correlation(max_displacement=1)(image, image).shape
    torch.Size([1, 3, 3, 4, 4])
    """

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
            kernel_size=self.kernel_size,
            max_displacement=self.max_displacement,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            dilation_patch=self.dilation_patch,
        )


class RoIAlign(_Module):
    """`opsc.roi_align` as a module.

    Parameters
    ----------
    use_torchvision : bool
        As in mmcv, True always averages.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.RoIAlign(1)(image, torch.tensor([[0.0, 0, 0, 4, 4]]))
    tensor([[[[7.5000]]]])
    """

    def __init__(
        self,
        output_size: _checks.Ints,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: _t.Literal["avg", "mean", "max"] = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = _pair("output_size", output_size)
        self.spatial_scale = float(spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.pool_mode = pool_mode
        self.aligned = aligned
        self.use_torchvision = use_torchvision

    def forward(self, input: _torch.Tensor, rois: _torch.Tensor) -> _torch.Tensor:
        mode = "avg" if self.use_torchvision else self.pool_mode
        return _FUNCTIONS["roi_align"](
            input,
            rois,
            pool_mode=mode,
            output_size=self.output_size,
            spatial_scale=self.spatial_scale,
            sampling_ratio=self.sampling_ratio,
            aligned=self.aligned,
        )


class RoIPool(_Module):
    """`opsc.roi_pool` as a module.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.RoIPool(1)(image, torch.tensor([[0.0, 0, 0, 4, 4]]))
    tensor([[[[15.]]]])
    """

    def __init__(self, output_size: _checks.Ints, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size = _pair("output_size", output_size)
        self.spatial_scale = float(spatial_scale)

    def forward(self, input: _torch.Tensor, rois: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["roi_pool"](
            input, rois, output_size=self.output_size, spatial_scale=self.spatial_scale
        )


class DeformRoIPool(_Module):
    """`opsc.deform_roi_pool` as a module.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.DeformRoIPool(1)(image, torch.tensor([[0.0, 0, 0, 4, 4]]))
    tensor([[[[7.5000]]]])
    """

    def __init__(
        self,
        output_size: _checks.Ints,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__()
        self.output_size = _pair("output_size", output_size)
        self.spatial_scale = float(spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.gamma = float(gamma)

    def forward(
        self, input: _torch.Tensor, rois: _torch.Tensor, offset: _torch.Tensor | None = None
    ) -> _torch.Tensor:
        return _FUNCTIONS["deform_roi_pool"](
            input,
            rois,
            offset,
            output_size=self.output_size,
            spatial_scale=self.spatial_scale,
            sampling_ratio=self.sampling_ratio,
            gamma=self.gamma,
        )


class _Deformable(_Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _checks.Ints,
        stride: _checks.Ints,
        padding: _checks.Ints,
        dilation: _checks.Ints,
        groups: int,
        deform_groups: int,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = _pair("kernel_size", kernel_size), _pair("stride", stride)
        self.padding, self.dilation = _pair("padding", padding, 0), _pair("dilation", dilation)
        self.groups, self.deform_groups = groups, deform_groups
        self.transposed, self.output_padding = False, (0,)  # for code written for nn.Conv2d
        self.weight = _torch.nn.Parameter(
            _torch.empty(out_channels, in_channels // groups, *self.kernel_size)
        )

    def _options(self) -> dict[str, object]:
        names = "stride", "padding", "dilation", "groups", "deform_groups"
        return {name: getattr(self, name) for name in names}


class DeformConv2d(_Deformable):
    """`opsc.deform_conv2d` with its weight.

    Parameters
    ----------
    bias : bool
        Must be False.
    im2col_step : int
        Has no effect.

    Examples
    --------
    >>> layer = opsc.torch.DeformConv2d(2, 8, 3, padding=1)
    >>> layer(torch.ones(1, 2, 4, 4), torch.zeros(1, 18, 4, 4)).shape
    torch.Size([1, 8, 4, 4])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _checks.Ints,
        stride: _checks.Ints = 1,
        padding: _checks.Ints = 0,
        dilation: _checks.Ints = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = False,
        im2col_step: int = 32,
    ) -> None:
        if bias:
            raise ValueError("bias must be False: ModulatedDeformConv2d has one")
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deform_groups
        )
        self.im2col_step = im2col_step
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _torch.nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")

    def forward(self, x: _torch.Tensor, offset: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["deform_conv2d"](x, offset, self.weight, **self._options())


class ModulatedDeformConv2d(_Deformable):
    """`opsc.modulated_deform_conv2d` with its weight and bias.

    Parameters
    ----------
    bias : bool
        Whether it learns a bias for each output channel.

    Examples
    --------
    >>> layer = opsc.torch.ModulatedDeformConv2d(2, 8, 3, padding=1)
    >>> layer(torch.ones(1, 2, 4, 4), torch.zeros(1, 18, 4, 4), torch.ones(1, 9, 4, 4)).shape
    torch.Size([1, 8, 4, 4])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _checks.Ints,
        stride: _checks.Ints = 1,
        padding: _checks.Ints = 0,
        dilation: _checks.Ints = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deform_groups
        )
        self.register_parameter(
            "bias", _torch.nn.Parameter(_torch.empty(out_channels)) if bias else None
        )
        self.init_weights()

    def init_weights(self) -> None:
        bound = (self.in_channels * _math.prod(self.kernel_size)) ** -0.5
        _torch.nn.init.uniform_(self.weight, -bound, bound)
        if isinstance(self.bias, _torch.Tensor):
            _torch.nn.init.zeros_(self.bias)

    def forward(
        self, x: _torch.Tensor, offset: _torch.Tensor, mask: _torch.Tensor
    ) -> _torch.Tensor:
        arrays = x, offset, mask, self.weight, self.bias
        return _FUNCTIONS["modulated_deform_conv2d"](*arrays, **self._options())


class MaskedConv2d(_torch.nn.Conv2d):
    """`torch.nn.Conv2d`, which given a mask is `opsc.masked_conv2d`.

    Parameters
    ----------
    bias : bool
        Whether it learns a bias for each output channel.

    Examples
    --------
    >>> layer = opsc.torch.MaskedConv2d(2, 1, 1)
    >>> layer(torch.ones(1, 2, 1, 2), torch.tensor([[[1, 0]]])) != 0
    tensor([[[[ True, False]]]])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _t.Any,
        stride: _t.Any = 1,
        padding: _t.Any = 0,
        dilation: _t.Any = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )

    def forward(self, input: _torch.Tensor, mask: _torch.Tensor | None = None) -> _torch.Tensor:
        if mask is None:
            return super().forward(input)
        return _FUNCTIONS["masked_conv2d"](
            input,
            mask,
            self.weight,
            self.bias,
            padding=self.padding,
            stride=self.stride,
            dilation=self.dilation,
            groups=self.groups,
        )


class CARAFE(_Module):
    """`opsc.carafe` as a module.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.CARAFE(3, 1, 2)(image, torch.ones(1, 9, 8, 8)).shape
    torch.Size([1, 1, 8, 8])
    """

    def __init__(self, kernel_size: int, group_size: int, scale_factor: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.group_size = group_size
        self.scale_factor = scale_factor

    def forward(self, features: _torch.Tensor, masks: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["carafe"](
            features,
            masks,
            kernel_size=self.kernel_size,
            group_size=self.group_size,
            scale_factor=self.scale_factor,
        )


class CARAFENaive(CARAFE):
    """mmcv's other name for `CARAFE`, which runs `opsc.carafe`.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.CARAFENaive(3, 1, 2)(image, torch.ones(1, 9, 8, 8)).shape
    torch.Size([1, 1, 8, 8])
    """


class _FocalLoss(_Module):
    def __init__(
        self,
        gamma: float,
        alpha: float,
        weight: _torch.Tensor | None = None,
        reduction: _t.Literal["none", "mean", "avg", "sum"] = "mean",
    ) -> None:
        super().__init__()
        self.gamma = gamma
        self.alpha = alpha
        self.register_buffer("weight", weight)
        self.reduction = reduction


class SigmoidFocalLoss(_FocalLoss):
    """`opsc.sigmoid_focal_loss` as a module.

    Examples
    --------
    >>> logits, classes = torch.zeros(1, 2), torch.tensor([1])
    >>> opsc.torch.SigmoidFocalLoss(2.0, 0.25)(logits, classes)
    tensor(0.1733)
    """

    def forward(self, input: _torch.Tensor, target: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["sigmoid_focal_loss"](
            input,
            target,
            gamma=self.gamma,
            alpha=self.alpha,
            weight=self.weight,
            reduction=self.reduction,
        )


class SoftmaxFocalLoss(_FocalLoss):
    """`opsc.softmax_focal_loss` as a module.

    Examples
    --------
    >>> logits, classes = torch.zeros(1, 2), torch.tensor([1])
    >>> opsc.torch.SoftmaxFocalLoss(2.0, 0.25)(logits, classes)
    tensor(0.0433)
    """

    def forward(self, input: _torch.Tensor, target: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["softmax_focal_loss"](
            input,
            target,
            gamma=self.gamma,
            alpha=self.alpha,
            weight=self.weight,
            reduction=self.reduction,
        )


class RoIAwarePool3d(_Module):
    """`opsc.roiaware_pool3d` as a module. Its `mode` attribute is 0 for max and 1 for avg.

    Parameters
    ----------
    mode : {"max", "avg", "mean"}
        How the points of a voxel are pooled.

    Examples
    --------
    >>> rois, points = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[1.0, 0, 1]])
    >>> opsc.torch.RoIAwarePool3d((2, 1, 1))(rois, points, torch.tensor([[7.0]])).flatten()
    tensor([0., 7.])
    """

    def __init__(
        self,
        out_size: int | _Sequence[int],
        max_pts_per_voxel: int | None = 128,
        mode: _t.Literal["max", "avg", "mean"] = "max",
    ) -> None:
        super().__init__()
        self.out_size = out_size
        self.max_pts_per_voxel = max_pts_per_voxel
        self.mode = _checks.choice("mode", mode, {"max": 0, "avg": 1})

    def forward(
        self, rois: _torch.Tensor, pts: _torch.Tensor, pts_feature: _torch.Tensor
    ) -> _torch.Tensor:
        return _FUNCTIONS["roiaware_pool3d"](
            rois,
            pts,
            pts_feature,
            out_size=self.out_size,
            max_pts_per_voxel=self.max_pts_per_voxel,
            mode=self.mode,
        )


class RoIPointPool3d(_Module):
    """`opsc.roipoint_pool3d` as a module.

    Examples
    --------
    >>> points = torch.tensor([[[0.0, 0, 1], [9, 0, 1]]])
    >>> boxes = torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0]]])
    >>> opsc.torch.RoIPointPool3d(2)(points, torch.ones(1, 2, 1), boxes)[0].tolist()
    [[[[0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 1.0, 1.0]]]]
    """

    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: _torch.Tensor, point_features: _torch.Tensor, boxes3d: _torch.Tensor
    ) -> tuple[_torch.Tensor, _torch.Tensor]:
        return _FUNCTIONS["roipoint_pool3d"](
            points, point_features, boxes3d, num_sampled_points=self.num_sampled_points
        )


class Voxelization(_Module):
    """`opsc.voxelization` as a module.

    Parameters
    ----------
    max_num_points : int or None
        The most points that a voxel keeps. -1 makes the voxelization dynamic.
    max_voxels : int, None or a pair of them
        The most voxels that are kept. A pair is for training and for evaluation.
    deterministic : bool
        Has no effect.

    Examples
    --------
    >>> layer = opsc.torch.Voxelization([1, 1, 1], [0, 0, 0, 4, 4, 4], 5)
    >>> layer(torch.tensor([[0.5, 1.5, 2.5]]))[1]
    tensor([[2, 1, 0]], dtype=torch.int32)
    """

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
            input,
            max_voxels=max_voxels,
            voxel_size=self.voxel_size,
            coors_range=self.point_cloud_range,
            max_points=self.max_num_points,
        )


class DynamicScatter(_Module):
    """`opsc.dynamic_scatter` as a module, with ``keep_negative=False``.

    Parameters
    ----------
    voxel_size, point_cloud_range : sequence of float
        As in mmcv, they have no effect.
    average_points : bool
        True takes the mean of a voxel's points, and False their maximum.

    Examples
    --------
    >>> layer = opsc.torch.DynamicScatter([1, 1, 1], [0, 0, 0, 4, 4, 4], True)
    >>> layer(torch.tensor([[1.0], [3.0]]), torch.zeros(2, 3, dtype=torch.int32))[0]
    tensor([[2.]])
    """

    def __init__(
        self,
        voxel_size: _Sequence[float],
        point_cloud_range: _Sequence[float],
        average_points: bool,
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.average_points = average_points

    def forward(
        self, points: _torch.Tensor, coors: _torch.Tensor
    ) -> tuple[_torch.Tensor, _torch.Tensor]:
        return _FUNCTIONS["dynamic_scatter"](
            points, coors, reduce_type="mean" if self.average_points else "max"
        )


class PrRoIPool(_Module):
    """`opsc.prroi_pool` as a module.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.PrRoIPool(1)(image, torch.tensor([[0.0, 0, 0, 3, 3]]))
    tensor([[[[7.5000]]]])
    """

    def __init__(self, output_size: _checks.Ints, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = _pair("output_size", output_size), spatial_scale

    def forward(self, features: _torch.Tensor, rois: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["prroi_pool"](
            features, rois, output_size=self.output_size, spatial_scale=self.spatial_scale
        )


class BezierAlign(_Module):
    """`opsc.bezier_align` as a module.

    Examples
    --------
    >>> curves = torch.tensor([[0.0, 0, 0, 1, 0, 2, 0, 3, 0, 3, 2, 2, 2, 1, 2, 0, 2]])
    >>> opsc.torch.BezierAlign((2, 3), 1.0, 1)(torch.ones(1, 5, 4, 4), curves).shape
    torch.Size([1, 5, 2, 3])
    """

    def __init__(
        self,
        output_size: _checks.Ints,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = True,
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = _pair("output_size", output_size), spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: _torch.Tensor, beziers: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["bezier_align"](
            input,
            beziers,
            output_size=self.output_size,
            spatial_scale=self.spatial_scale,
            sampling_ratio=self.sampling_ratio,
            aligned=self.aligned,
        )


class BorderAlign(_Module):
    """`opsc.border_align` as a module.

    Examples
    --------
    >>> sides = torch.arange(16.0).reshape(1, 4, 2, 2)
    >>> opsc.torch.BorderAlign(2)(sides, torch.tensor([[[0.0, 0, 1, 1]]]))
    tensor([[[[ 1.,  6., 11., 15.]]]])
    """

    def __init__(self, pool_size: int) -> None:
        super().__init__()
        self.pool_size = pool_size

    def forward(self, input: _torch.Tensor, boxes: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["border_align"](input, boxes, pool_size=self.pool_size)


class TINShift(_torch.nn.Module):
    """`opsc.tin_shift` as a module.

    Parameters
    ----------
    *args, **kwargs
        Those of `torch.nn.Module`. It has none of its own.

    Examples
    --------
    >>> clip = torch.tensor([1.0, 2, 3]).reshape(1, 3, 1, 1)
    >>> opsc.torch.TINShift()(clip, torch.tensor([[1]])).flatten()
    tensor([0., 1., 2.])
    """

    def forward(self, input: _torch.Tensor, shift: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["tin_shift"](input, shift)


class RoIAlignRotated(_Module):
    """`opsc.roi_align_rotated` as a module.

    Examples
    --------
    >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> opsc.torch.RoIAlignRotated(1, 1.0)(image, torch.tensor([[0.0, 2, 2, 2, 2, 0]]))
    tensor([[[[7.5000]]]])
    """

    def __init__(
        self,
        output_size: _checks.Ints,
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = _pair("output_size", output_size)
        self.spatial_scale, self.sampling_ratio = spatial_scale, sampling_ratio
        self.aligned, self.clockwise = aligned, clockwise

    def forward(self, input: _torch.Tensor, rois: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["roi_align_rotated"](
            input,
            rois,
            output_size=self.output_size,
            spatial_scale=self.spatial_scale,
            sampling_ratio=self.sampling_ratio,
            aligned=self.aligned,
            clockwise=self.clockwise,
        )


class RiRoIAlignRotated(_Module):
    """`opsc.riroi_align_rotated` as a module, with ``like_mmcv=True``.

    Examples
    --------
    >>> layer = opsc.torch.RiRoIAlignRotated(2, 1.0, num_orientations=4)
    >>> layer(torch.ones(1, 8, 4, 4), torch.tensor([[0.0, 2, 2, 2, 2, 0]])).shape
    torch.Size([1, 8, 2, 2])
    """

    def __init__(
        self,
        out_size: _checks.Ints,
        spatial_scale: float,
        num_samples: int = 0,
        num_orientations: int = 8,
        clockwise: bool = False,
    ) -> None:
        super().__init__()
        self.out_size, self.spatial_scale, self.num_samples = out_size, spatial_scale, num_samples
        self.num_orientations, self.clockwise = num_orientations, clockwise

    def forward(self, features: _torch.Tensor, rois: _torch.Tensor) -> _torch.Tensor:
        return _FUNCTIONS["riroi_align_rotated"](
            features,
            rois,
            out_size=self.out_size,
            spatial_scale=self.spatial_scale,
            num_samples=self.num_samples,
            num_orientations=self.num_orientations,
            clockwise=self.clockwise,
        )


class SparseConvTensor:
    """Features at the active sites of a grid. Its ``dense`` is `opsc.sparse_to_dense`.

    Parameters
    ----------
    indices : Tensor of int, shape (N, 1 + D)
        Each site's batch index, and then its position.
    grid : Tensor, optional
        Has no effect.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4], 1)
    >>> x.dense().shape
    torch.Size([1, 4, 4, 4])
    """

    def __init__(
        self,
        features: _torch.Tensor,
        indices: _torch.Tensor,
        spatial_shape: _Sequence[int],
        batch_size: int,
        grid: _torch.Tensor | None = None,
    ) -> None:
        self.features, self.indices = features, indices
        self.spatial_shape, self.batch_size, self.grid = spatial_shape, batch_size, grid
        self.indice_dict: dict[str, _t.Any] = {}

    @property
    def spatial_size(self) -> int:
        return _math.prod(map(int, self.spatial_shape))

    @property
    def sparity(self) -> float:
        """The share of the sites that is active, in mmcv's spelling."""
        return len(self.indices) / self.spatial_size / self.batch_size

    def find_indice_pair(self, key: str | None) -> _t.Any:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> _torch.Tensor:
        return _sparse.dense_of(
            self.features, self.indices, self.spatial_shape, self.batch_size, channels_first
        )


class SparseModule(_torch.nn.Module):
    """The base of layers that take a whole `SparseConvTensor` in a `SparseSequential`.

    See Also
    --------
    opsc.torch.SparseSequential

    Examples
    --------
    >>> class Unchanged(opsc.torch.SparseModule):
    ...     def forward(self, x):
    ...         return x
    >>> isinstance(Unchanged(), type(opsc.torch.SparseModule()))
    True
    """

    def __init__(self) -> None:
        super().__init__()


class SparseSequential(_torch.nn.Sequential, SparseModule):
    """Runs layers in order. Those that are no `SparseModule` get the features, if there are any.

    The result is a new tensor that shares the input's tables.

    Parameters
    ----------
    *args, **kwargs : torch.nn.Module
        The layers. Those given by keyword have that name.

    See Also
    --------
    opsc.torch.SparseModule, opsc.torch.SparseConvTensor

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4], 1)
    >>> block = opsc.torch.SparseSequential(opsc.torch.SubMConv2d(4, 8, 3), torch.nn.ReLU())
    >>> block(x).features.shape
    torch.Size([1, 8])
    """

    def __init__(self, *args: _t.Any, **kwargs: _torch.nn.Module) -> None:
        super().__init__(*args)
        for name, module in kwargs.items():
            self.add(module, name)

    def add(self, module: _torch.nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"name {name!r} is taken")
        self.add_module(name, module)

    def forward(self, input: _t.Any) -> _t.Any:
        for module in self:
            if isinstance(module, SparseModule) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices):
                input = _sparse.with_features(input, module(input.features))
        return input

    def fused(self) -> SparseSequential:
        """For inference: a copy with each BatchNorm1d folded into the convolution before it."""
        return SparseSequential(*_sparse.fused(self, _SparseConvolution))


class _SparseWindow(_Module, SparseModule):
    ndim: int
    subm = False

    def __init__(
        self,
        kernel_size: _checks.Ints,
        stride: _checks.Ints = 1,
        padding: _checks.Ints = 0,
        dilation: _checks.Ints = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = list(_checks.integers("kernel_size", kernel_size, self.ndim, 1))
        self.stride = list(_checks.integers("stride", stride, self.ndim, 1))
        self.padding = list(_checks.integers("padding", padding, self.ndim, 0))
        self.dilation = list(_checks.integers("dilation", dilation, self.ndim, 1))


class _SparseMaxPool(_SparseWindow):
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return _sparse.max_pool(self, input)


class _SparseConvolution(_SparseWindow):
    """The weight is shaped ``(*kernel_size, in_channels, out_channels)``.

    Parameters
    ----------
    groups : int
        Must be 1.
    bias : bool
        Whether it learns a bias for each output channel.
    indice_key : str, optional
        Layers with one key share one table of neighbours, and an inverse layer undoes that table.
    """

    transposed = inverse = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _checks.Ints,
        stride: _checks.Ints = 1,
        padding: _checks.Ints = 0,
        dilation: _checks.Ints = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups = _checks.integer("groups", groups, 1, 1)
        self.output_padding, self.indice_key = [0] * self.ndim, indice_key
        self.weight = _torch.nn.Parameter(
            _torch.empty(*self.kernel_size, in_channels, out_channels)
        )
        self.bias = _torch.nn.Parameter(_torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As mmcv does, so that one seed gives the same weights."""
        _torch.nn.init.kaiming_uniform_(self.weight, a=5**0.5)
        if self.bias is not None:
            bound = self.weight.shape[:-1].numel() ** -0.5
            _torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return _sparse.convolve(self, input)


class _InverseConvolution(_SparseConvolution):
    inverse = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _checks.Ints,
        indice_key: str | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=bias, indice_key=indice_key)


class SparseConv2d(_SparseConvolution):
    """A 2D `opsc.sparse_conv` whose output is active wherever an active input reaches.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4], 1)
    >>> y = opsc.torch.SparseConv2d(4, 8, 3, stride=2, padding=1)(x)
    >>> len(y.indices), y.spatial_shape
    (4, [2, 2])
    """

    ndim = 2


class SparseConv3d(_SparseConvolution):
    """A 3D `opsc.sparse_conv` whose output is active wherever an active input reaches.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4, 4], 1)
    >>> y = opsc.torch.SparseConv3d(4, 8, 3, stride=2, padding=1)(x)
    >>> len(y.indices), y.spatial_shape
    (8, [2, 2, 2])
    """

    ndim = 3


class SubMConv2d(_SparseConvolution):
    """A 2D `opsc.sparse_conv` that keeps its sites.

    Parameters
    ----------
    stride, padding : int or tuple
        They have no effect.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4], 1)
    >>> y = opsc.torch.SubMConv2d(4, 8, 3)(x)
    >>> len(y.indices), y.spatial_shape
    (1, [4, 4])
    """

    ndim, subm = 2, True


class SubMConv3d(_SparseConvolution):
    """A 3D `opsc.sparse_conv` that keeps its sites.

    Parameters
    ----------
    stride, padding : int or tuple
        They have no effect.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4, 4], 1)
    >>> y = opsc.torch.SubMConv3d(4, 8, 3)(x)
    >>> len(y.indices), y.spatial_shape
    (1, [4, 4, 4])
    """

    ndim, subm = 3, True


class SparseConvTranspose2d(_SparseConvolution):
    """A transposed 2D `opsc.sparse_conv`.

    Parameters
    ----------
    stride : int or tuple
        The factor by which it upsamples.
    padding : int or tuple
        How much it cuts from each edge of the output.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4], 1)
    >>> y = opsc.torch.SparseConvTranspose2d(4, 8, 2, stride=2)(x)
    >>> len(y.indices), y.spatial_shape
    (4, [8, 8])
    """

    ndim, transposed = 2, True


class SparseConvTranspose3d(_SparseConvolution):
    """A transposed 3D `opsc.sparse_conv`.

    Parameters
    ----------
    stride : int or tuple
        The factor by which it upsamples.
    padding : int or tuple
        How much it cuts from each edge of the output.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4, 4], 1)
    >>> y = opsc.torch.SparseConvTranspose3d(4, 8, 2, stride=2)(x)
    >>> len(y.indices), y.spatial_shape
    (8, [8, 8, 8])
    """

    ndim, transposed = 3, True


class SparseInverseConv2d(_InverseConvolution):
    """A 2D `opsc.sparse_conv` back to the sites of the layer with this `indice_key`.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4], 1)
    >>> down = opsc.torch.SparseConv2d(4, 8, 3, 2, 1, indice_key="first")
    >>> up = opsc.torch.SparseInverseConv2d(8, 4, 3, "first")
    >>> up(down(x)).indices.tolist()
    [[0, 1, 1]]
    """

    ndim = 2


class SparseInverseConv3d(_InverseConvolution):
    """A 3D `opsc.sparse_conv` back to the sites of the layer with this `indice_key`.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4, 4], 1)
    >>> down = opsc.torch.SparseConv3d(4, 8, 3, 2, 1, indice_key="first")
    >>> up = opsc.torch.SparseInverseConv3d(8, 4, 3, "first")
    >>> up(down(x)).indices.tolist()
    [[0, 1, 1, 1]]
    """

    ndim = 3


class SparseMaxPool2d(_SparseMaxPool):
    """`opsc.sparse_max_pool` as a 2D layer, with mmcv's ``initial=0``.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4], 1)
    >>> y = opsc.torch.SparseMaxPool2d(2, 2)(x)
    >>> len(y.indices), y.spatial_shape
    (1, [2, 2])
    """

    ndim = 2


class SparseMaxPool3d(_SparseMaxPool):
    """`opsc.sparse_max_pool` as a 3D layer, with mmcv's ``initial=0``.

    Examples
    --------
    >>> sites = torch.tensor([[0, 1, 1, 1]], dtype=torch.int32)
    >>> x = opsc.torch.SparseConvTensor(torch.ones(1, 4), sites, [4, 4, 4], 1)
    >>> y = opsc.torch.SparseMaxPool3d(2, 2)(x)
    >>> len(y.indices), y.spatial_shape
    (1, [2, 2, 2])
    """

    ndim = 3


if _t.TYPE_CHECKING:
    from opsc._stubs.torch import *  # noqa: F403
else:
    _modules = {k: v for k, v in globals().items() if isinstance(v, type) and k[0] != "_"}
    __all__ = _publish(globals(), _modules | _FUNCTIONS)
    _docstrings.complete(_modules | _FUNCTIONS)
