"""Convolutions, whose weight is stored as spconv stores it: (O, *kernel, C)."""

from typing import Any

import torch
from torch import Tensor, nn

from opsc._core.checks import Ints, integer
from opsc.compat._sites import Pairs, merged, pairs_of, submanifold
from opsc.torch._functions.derived import DERIVED
from opsc.torch._sparse import check_rows, convolved

from ._window import Window
from .core import SparseConvTensor


class SparseConvolution(Window):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(*window, indice_key, algo, record_voxel_count, name)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups, self.output_padding = integer("groups", groups, 1, 1), [0] * self.ndim
        self.conv1x1 = set(self.kernel_size) == {1} and (self.subm or set(self.stride) == {1})
        if self.conv1x1 and not self.subm and any(self.padding):
            raise ValueError(f"padding must be 0 for a kernel and a stride of 1, got {padding}")
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel_size, in_channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight[0].numel() ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        options = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {options}"

    def _restored(self, input: SparseConvTensor, weights: Tensor) -> SparseConvTensor:
        known: Pairs | None = input.find_indice_pair(self.indice_key)
        if known is None or known.neighbours.geometry[0] != self.kernel_size:
            raise ValueError(
                f"indice_key {self.indice_key!r} must name an earlier layer with this kernel"
            )
        (_, table, (sites, grid), (_, its_grid)), places = known
        if (table.shape[1], list(its_grid)) != (len(input.indices), list(input.spatial_shape)):
            raise ValueError(f"indice_key {self.indice_key!r} is taken by a layer on other sites")
        inverse = DERIVED["inverse_neighbours"](table, len(sites))
        features = convolved(input.features, inverse, table.shape[1], weights, self.bias)
        output = input.replace_feature(features if places is None else features[places])
        output.indices, output.spatial_shape = sites, list(grid)
        return output

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        check_rows(input)
        bias: Any = self.bias
        if self.conv1x1:  # spconv reads the weight as (C, O), and ignores the key and `add_input`
            weight = self.weight.reshape(self.in_channels, self.out_channels)
            return input.replace_feature(nn.functional.linear(input.features, weight.T, bias))
        output = self._convolved(input)
        return output if add_input is None else output + add_input

    def _convolved(self, input: SparseConvTensor) -> SparseConvTensor:
        bias: Any = self.bias
        weights = self.weight.flatten(1, -2).permute(1, 2, 0)
        if self.inverse:
            return self._restored(input, weights)
        if self.subm and not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"kernel_size must be odd for a submanifold, got {self.kernel_size}")
        pairs = pairs_of(self, input)
        if self.subm and pairs.places is not None:
            features = submanifold(input.features, pairs, weights) + (0 if bias is None else bias)
        else:
            distinct, (_, table, (sites, _), _) = (
                merged(input.features, pairs, "sum"),
                pairs.neighbours,
            )
            features = convolved(distinct, table, sites.shape[0], weights, bias)
        return self._following(input, features, pairs)


class _Submanifold(SparseConvolution):
    subm = True


class _Transposed(SparseConvolution):
    transposed = True


class _Inverse(SparseConvolution):
    inverse = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        indice_key: str,
        bias: bool = True,
        algo: Any = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size
        super().__init__(*sizes, bias=bias, indice_key=indice_key, algo=algo, name=name)


class SparseConv1d(SparseConvolution):
    ndim = 1


class SparseConv2d(SparseConvolution):
    ndim = 2


class SparseConv3d(SparseConvolution):
    ndim = 3


class SparseConv4d(SparseConvolution):
    ndim = 4


class SubMConv1d(_Submanifold):
    ndim = 1


class SubMConv2d(_Submanifold):
    ndim = 2


class SubMConv3d(_Submanifold):
    ndim = 3


class SubMConv4d(_Submanifold):
    ndim = 4


class SparseConvTranspose1d(_Transposed):
    ndim = 1


class SparseConvTranspose2d(_Transposed):
    ndim = 2


class SparseConvTranspose3d(_Transposed):
    ndim = 3


class SparseConvTranspose4d(_Transposed):
    ndim = 4


class SparseInverseConv1d(_Inverse):
    ndim = 1


class SparseInverseConv2d(_Inverse):
    ndim = 2


class SparseInverseConv3d(_Inverse):
    ndim = 3


class SparseInverseConv4d(_Inverse):
    ndim = 4
