"""``bev_pool_ext``: sums runs of rows into (B, D, H, W, C). A row is at (h, w, d, batch)."""

import torch
from torch import Tensor

from opsc._core.checks import check_indices, check_shape
from opsc.torch._buffers import entry_point
from opsc.torch._functions.derived import DERIVED


def _check_range(name: str, values: Tensor, low: int, high: int, what: str = "indices") -> None:
    if values.is_floating_point():
        raise TypeError(f"{name} must hold integers, got {values.dtype}")
    if values.numel():
        check_indices(name, torch.stack(values.aminmax()).cpu().numpy(), low, high, what)


def _runs(
    places: Tensor, lengths: Tensor, starts: Tensor, sizes: tuple[int, ...]
) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
    """The rows that are in a run, the run of each, and each run's index into the output."""
    check_shape("geom_feats", places.shape, "N", 4)
    check_shape("interval_starts", starts.shape, "K")
    check_shape("interval_lengths", lengths.shape, len(starts))
    _check_range("interval_starts", starts, 0, len(places) - 1)
    _check_range("interval_lengths", lengths, 1, len(places), "lengths")
    owners = torch.repeat_interleave(lengths.long())
    rows = torch.arange(len(owners), device=owners.device)
    rows += (starts - (lengths.cumsum(0) - lengths))[owners]
    _check_range("interval_lengths", rows, 0, len(places) - 1, "runs of rows")
    h, w, d, batch = places[starts.long()].unbind(1)
    index = batch, d, h, w
    for column, size in zip(index, sizes):
        _check_range("geom_feats", column, 0, size - 1)
    return rows, owners, tuple(column.long() for column in index)


@entry_point
def bev_pool_forward(
    x: Tensor,
    geom_feats: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    b: int,
    d: int,
    h: int,
    w: int,
) -> Tensor:
    rows, owners, index = _runs(geom_feats, interval_lengths, interval_starts, (b, d, h, w))
    check_shape("x", x.shape, len(geom_feats), "C")
    output = x.new_zeros(b, d, h, w, x.shape[1])
    output[index] = DERIVED["dynamic_scatter"](x[rows], owners[:, None].int(), "sum")[0]
    return output


@entry_point
def bev_pool_backward(
    out_grad: Tensor,
    geom_feats: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    b: int,
    d: int,
    h: int,
    w: int,
) -> Tensor:
    rows, owners, index = _runs(geom_feats, interval_lengths, interval_starts, (b, d, h, w))
    check_shape("out_grad", out_grad.shape, b, d, h, w, "C")
    gradient = out_grad.new_zeros(len(geom_feats), out_grad.shape[4])
    gradient[rows] = out_grad[index][owners]
    return gradient
