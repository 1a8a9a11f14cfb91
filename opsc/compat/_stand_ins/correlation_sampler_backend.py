"""``spatial_correlation_sampler_backend``, whose 12 options are those of mmcv's extension."""

from torch import Tensor

from opsc.ext import _correlation_operator
from opsc.torch._apply import apply, gradients
from opsc.torch._buffers import entry_point


@entry_point
def forward(input1: Tensor, input2: Tensor, *options: int) -> Tensor:
    return apply(_correlation_operator(*options), [input1, input2])


@entry_point
def backward(input1: Tensor, input2: Tensor, grad_output: Tensor, *options: int) -> list[Tensor]:
    return gradients(_correlation_operator(*options), grad_output, [input1, input2])
