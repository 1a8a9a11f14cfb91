"""RAFT's ``alt_cuda_corr``. Channels come last, and a window runs down its columns."""

import functools

import torch
from torch import Tensor

from opsc._core.checks import check_shape
from opsc._ops.matching.correlation_lookup import CorrelationLookup
from opsc.torch._apply import apply, gradients
from opsc.torch._buffers import entry_point


def _lookups(fmap1: Tensor, fmap2: Tensor, coords: Tensor) -> list[list[Tensor]]:
    """The operator's inputs, for each set of coordinates."""
    check_shape("fmap1", fmap1.shape, "B", "H", "W", "C")
    check_shape("fmap2", fmap2.shape, len(fmap1), "H2", "W2", fmap1.shape[3])
    check_shape("coords", coords.shape, len(fmap1), "N", *fmap1.shape[1:3], 2)
    if coords.shape[1] == 0:
        raise ValueError(f"coords must have a set of coordinates, got shape {tuple(coords.shape)}")
    return [[t.movedim(3, 1) for t in (fmap1, fmap2, each)] for each in coords.unbind(1)]


@entry_point
def forward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    op = CorrelationLookup.parse(radius)
    windows = [apply(op, inputs).transpose(1, 2) for inputs in _lookups(fmap1, fmap2, coords)]
    return [torch.stack(windows, 1).flatten(2, 3)]


@entry_point
def backward(
    fmap1: Tensor, fmap2: Tensor, coords: Tensor, corr_grad: Tensor, radius: int
) -> list[Tensor]:
    """As in the extension, the coordinates count as constant."""
    op, lookups = CorrelationLookup.parse(radius), _lookups(fmap1, fmap2, coords)
    side = 2 * op.radius + 1
    check_shape("corr_grad", corr_grad.shape, *coords.shape[:2], side**2, *coords.shape[2:4])
    grads = corr_grad.unflatten(2, (side, side)).transpose(2, 3).unbind(1)
    pairs = [
        gradients(op, grad, inputs, "input1", "input2") for grad, inputs in zip(grads, lookups)
    ]
    totals = [functools.reduce(torch.add, parts).movedim(1, 3) for parts in zip(*pairs)]
    return [*totals, torch.zeros_like(coords)]
