"""The sparse tensor."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc.torch._sparse import dense_of


def check_same_sites(first: SparseConvTensor, other: SparseConvTensor) -> None:
    """Features are combined row by row, which means nothing unless the rows are the same sites."""
    grids = [(int(part.batch_size), list(part.spatial_shape)) for part in (first, other)]
    if grids[0] != grids[1]:
        raise ValueError(
            f"sparse tensors must have one batch size and grid, got {grids[0]} and {grids[1]}"
        )
    if first.indices is not other.indices and not torch.equal(first.indices, other.indices):
        raise ValueError("sparse tensors must have the same sites, in the same order")


class SparseConvTensor:
    # These serve spconv's own kernels. Callers copy them from one tensor to the next.
    benchmark_record: Any = None
    thrust_allocator: Any = None
    _timer: Any = None
    force_algo: Any = None
    int8_scale: Any = None

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: object = None,
    ) -> None:
        self._features, self.indices, self.batch_size = features, indices, batch_size
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.benchmark = grid, voxel_num, benchmark
        self.benchmark_record, self.force_algo = {}, force_algo

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """Of a channels-last tensor."""
        sites = x.ne(0).any(-1).nonzero()
        return cls(x[tuple(sites.T)], sites.int(), x.shape[1:-1], len(x))

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        raise ValueError("features is read-only: replace_feature gives a tensor with new ones")

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def shadow_copy(self) -> SparseConvTensor:
        return copy.copy(self)

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        result = self.shadow_copy()
        result._features, result.spatial_shape = feature, list(self.spatial_shape)
        return result

    def find_indice_pair(self, key: str | None) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        features, grid = self.features, self.spatial_shape
        try:
            return dense_of(features, self.indices, grid, int(self.batch_size), channels_first).to(
                features.dtype
            )
        except ValueError:  # spconv's is plain indexing, which takes repeated and negative sites
            output = features.new_zeros(self.batch_size, *grid, features.shape[1])
            output[tuple(self.indices.long().T)] = features
            return output.movedim(-1, 1).contiguous() if channels_first else output

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        if isinstance(other, Tensor):
            return self.replace_feature(self.features + other)
        check_same_sites(self, other)
        return self.replace_feature(self.features + other.features)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"
