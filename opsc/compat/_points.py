"""What several of the stand-ins for points share."""

import torch
from torch import Tensor

from opsc._core.checks import check_shape
from opsc._core.description import Operator
from opsc._ops.neighbours.nearest import SquaredThreeNn
from opsc.torch._apply import apply, gradients

# OpenPCDet's 1e-5, rounded so that a float32 size gets it added and taken away exactly.
GPU_MARGIN = round(1e-5 * 2**30) / 2**30


def squared_three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    return apply(SquaredThreeNn(), [unknown, known, None, None])


def by_features(grouping: Operator, grad: Tensor, *inputs: Tensor) -> Tensor:
    """Of the features, which come first, only the shape and the dtype are read."""
    return gradients(grouping, grad, list(inputs), "features")[0]


def with_margin(boxes: Tensor, margin: float) -> Tensor:
    """On each side in x and y, and none in z. In float64, where it is exact."""
    check_shape("boxes", boxes.shape, ..., 7)
    widened = boxes.to(torch.float64, copy=True)
    widened[..., 3:5] += 2 * margin
    return widened
