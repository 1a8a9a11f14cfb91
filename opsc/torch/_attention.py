"""Deformable attention as the compiled extensions have it: with a result of the values' dtype.

`arguments` are the operator's five tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opsc._ops.attention.deformable import AttentionOfHalves, DeformableAttention
from opsc.torch import _apply
from opsc.torch._device import HALVES
from opsc.torch._versions import without_autocast

_PLAIN, _OF_HALVES = DeformableAttention(), AttentionOfHalves()


def _operator(arguments: Sequence[Any]) -> DeformableAttention:
    value, _, _, *points = [getattr(tensor, "dtype", None) for tensor in arguments]
    is_mixed = value in HALVES and points == [torch.float32] * 2
    return _OF_HALVES if is_mixed and arguments[0].is_cuda else _PLAIN


@without_autocast
def attend(*arguments: Any) -> Tensor:
    output = _apply.apply(_operator(arguments), list(arguments))
    return output.to(arguments[0].dtype) if arguments[0].is_floating_point() else output


@without_autocast
def gradients(grad_output: Tensor, *arguments: Any) -> list[Tensor]:
    """Of the value, the locations and the weights."""
    return _apply.gradients(_operator(arguments), grad_output, list(arguments))
