"""What convolution and pooling share."""

from typing import Any

import torch
from torch import Tensor

from opsc._core.checks import Ints, integers
from opsc.compat._sites import Pairs

from .core import SparseConvTensor
from .modules import SparseModule

_VOXEL_COUNT = "max_num_voxels_during_training"


class Window(SparseModule):
    ndim: int
    subm = transposed = inverse = False

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        indice_key: str | None,
        algo: Any,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.kernel_size = list(integers("kernel_size", kernel_size, self.ndim, 1))
        self.stride = list(integers("stride", stride, self.ndim, 1))
        self.padding = list(integers("padding", padding, self.ndim, 0))
        self.dilation = list(integers("dilation", dilation, self.ndim, 1))
        self.indice_key, self.algo = indice_key, algo
        if record_voxel_count and not (self.subm or self.inverse):
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1).int())

    def get_max_num_voxels(self) -> Tensor | None:
        return getattr(self, _VOXEL_COUNT, None)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Counting is often turned on only after training, so a checkpoint may lack the count."""
        if (count := self.get_max_num_voxels()) is not None:
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros_like(count))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _following(
        self, input: SparseConvTensor, features: Tensor, pairs: Pairs
    ) -> SparseConvTensor:
        """The key goes into a copy of the input's, so that branches may reuse a name."""
        output = input.replace_feature(features)
        if not self.subm:
            output.indices, output.spatial_shape = (
                pairs.neighbours.target[0],
                [*pairs.neighbours.target[1]],
            )
        if (count := self.get_max_num_voxels()) is not None:
            count.clamp_(min=len(output.indices))
        if self.indice_key is not None:
            output.indice_dict = input.indice_dict | {self.indice_key: pairs}
        return output
