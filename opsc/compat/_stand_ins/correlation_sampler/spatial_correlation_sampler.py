"""The sampler is `opsc.correlation`, with `patch_size` in the place of `max_displacement`."""

import torch
from torch import Tensor

from opsc._core.checks import Ints
from opsc.torch._functions.derived import DERIVED
from opsc.torch._versions import without_autocast


@without_autocast
def spatial_correlation_sample(
    input1: Tensor,
    input2: Tensor,
    kernel_size: Ints = 1,
    patch_size: Ints = 1,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    dilation_patch: Ints = 1,
) -> Tensor:
    options = stride, padding, dilation, dilation_patch
    return DERIVED["correlation"](
        input1, input2, kernel_size, None, *options, patch_size=patch_size
    )


class SpatialCorrelationSamplerFunction:
    apply = staticmethod(spatial_correlation_sample)


class SpatialCorrelationSampler(torch.nn.Module):
    def __init__(
        self,
        kernel_size: Ints = 1,
        patch_size: Ints = 1,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        dilation_patch: Ints = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.patch_size, self.stride = kernel_size, patch_size, stride
        self.padding, self.dilation, self.dilation_patch = padding, dilation, dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        options = self.kernel_size, self.patch_size, self.stride, self.padding, self.dilation
        return spatial_correlation_sample(input1, input2, *options, self.dilation_patch)
