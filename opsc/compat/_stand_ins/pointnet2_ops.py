"""Pointnet2_PyTorch's ``pointnet2_ops._ext``, which returns new tensors."""

import numpy as np

import opsc
from opsc._core.checks import COUNT_LIMIT, Array, check_shape, integer
from opsc.compat._points import interpolation_gradient, squared_three_nn
from opsc.torch._buffers import on_tensors


def _features_like(grad_out: Array, count: int) -> Array:
    """A gradient needs only their shape and dtype."""
    shape = *grad_out.shape[:2], integer("n", count, 0, COUNT_LIMIT)
    return np.broadcast_to(np.zeros((), grad_out.dtype), shape)


@on_tensors()
def furthest_point_sampling(points: Array, nsamples: int) -> Array:
    """The first pick is always point 0. After it, none near the origin is picked."""
    check_shape("points", points.shape, "B", "N", 3)
    skipped = (points * points).sum(2).astype(np.float64) <= 1e-3
    usable = np.where(skipped[..., None], np.nan, points)
    usable[:, :1] = points[:, :1]
    picks = opsc.furthest_point_sample(usable, nsamples)
    if picks.size:  # once the distinct points run out, the first that is not skipped repeats
        picks[:, 1:] = np.where(picks[:, 1:] == 0, skipped.argmin(1)[:, None], picks[:, 1:])
    return picks


@on_tensors()
def ball_query(new_xyz: Array, xyz: Array, radius: float, nsample: int) -> Array:
    return opsc.ball_query(xyz, new_xyz, radius, nsample)[0]


@on_tensors()
def three_nn(unknowns: Array, knows: Array) -> tuple[Array, Array]:
    return squared_three_nn(unknowns, knows)


@on_tensors()
def gather_points(points: Array, idx: Array) -> Array:
    return opsc.gather_points(points, idx)


@on_tensors()
def gather_points_grad(grad_out: Array, idx: Array, n: int) -> Array:
    return opsc.gather_points_backward(grad_out, _features_like(grad_out, n), idx)


@on_tensors()
def group_points(points: Array, idx: Array) -> Array:
    return opsc.grouping_operation(points, idx)


@on_tensors()
def group_points_grad(grad_out: Array, idx: Array, n: int) -> Array:
    return opsc.grouping_operation_backward(grad_out, _features_like(grad_out, n), idx)


@on_tensors()
def three_interpolate(points: Array, idx: Array, weight: Array) -> Array:
    return opsc.three_interpolate(points, idx, weight)


@on_tensors()
def three_interpolate_grad(grad_out: Array, idx: Array, weight: Array, m: int) -> Array:
    return interpolation_gradient(grad_out, _features_like(grad_out, m), idx, weight)
