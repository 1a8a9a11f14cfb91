"""``bev_pool_ext``: sums runs of rows into (B, D, H, W, C). A row is at (h, w, d, batch)."""

import numpy as np

import opsc
from opsc._core.checks import Array, check_indices, check_shape
from opsc.torch._buffers import on_tensors


def _runs(
    places: Array, lengths: Array, starts: Array, sizes: tuple[int, ...]
) -> tuple[Array, Array, tuple[Array, ...]]:
    """The rows that are in a run, the run of each, and each run's index into the output."""
    check_shape("geom_feats", places.shape, "N", 4)
    check_shape("interval_starts", starts.shape, "K")
    check_shape("interval_lengths", lengths.shape, len(starts))
    check_indices("interval_starts", starts, 0, len(places) - 1)
    check_indices("interval_lengths", lengths, 1, len(places), "lengths")
    owners = np.repeat(np.arange(len(starts)), lengths)
    rows = np.arange(len(owners)) + (starts - (lengths.cumsum() - lengths))[owners]
    check_indices("interval_lengths", rows, 0, len(places) - 1, "runs of rows")
    index = tuple(places[starts].T[[3, 2, 0, 1]])
    for column, size in zip(index, sizes):
        check_indices("geom_feats", column, 0, size - 1)
    return rows, owners, index


@on_tensors()
def bev_pool_forward(
    x: Array,
    geom_feats: Array,
    interval_lengths: Array,
    interval_starts: Array,
    b: int,
    d: int,
    h: int,
    w: int,
) -> Array:
    rows, owners, index = _runs(geom_feats, interval_lengths, interval_starts, (b, d, h, w))
    check_shape("x", x.shape, len(geom_feats), "C")
    output = np.zeros((b, d, h, w, x.shape[1]), x.dtype)
    output[index] = opsc.dynamic_scatter(x[rows], owners[:, None], "sum")[0]
    return output


@on_tensors()
def bev_pool_backward(
    out_grad: Array,
    geom_feats: Array,
    interval_lengths: Array,
    interval_starts: Array,
    b: int,
    d: int,
    h: int,
    w: int,
) -> Array:
    rows, owners, index = _runs(geom_feats, interval_lengths, interval_starts, (b, d, h, w))
    check_shape("out_grad", out_grad.shape, b, d, h, w, "C")
    gradient = np.zeros((len(geom_feats), out_grad.shape[4]), out_grad.dtype)
    gradient[rows] = out_grad[index][owners]
    return gradient
