"""Max pooling. As in mmcv, the maximum includes 0."""

from typing import Any

from opsc._core.checks import Ints
from opsc.compat._sites import merged, pairs_of
from opsc.torch._functions.derived import DERIVED
from opsc.torch._sparse import check_rows

from ._window import Window
from .core import SparseConvTensor


class SparseMaxPool(Window):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        indice_key: str | None = None,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(*window, indice_key, algo, record_voxel_count, name)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        check_rows(input)
        pairs = pairs_of(self, input)
        features = merged(input.features, pairs, "max")
        pooled = DERIVED["sparse_max_pool"](features, pairs.neighbours.table, initial=0)
        return self._following(input, pooled, pairs)


class SparseMaxPool1d(SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(SparseMaxPool):
    ndim = 4
