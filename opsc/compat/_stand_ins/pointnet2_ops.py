"""Pointnet2_PyTorch's ``pointnet2_ops._ext``, which returns new tensors."""

import torch
from torch import Tensor

from opsc._core.checks import COUNT_LIMIT, check_shape, integer
from opsc._ops.neighbours.grouping import (
    GatherPoints,
    GroupingOperation,
    ThreeInterpolate,
)
from opsc.compat._points import by_features, squared_three_nn
from opsc.torch._buffers import entry_point
from opsc.torch._functions.derived import DERIVED


def _features_like(grad_out: Tensor, count: int) -> Tensor:
    """A gradient needs only their shape and dtype."""
    shape = *grad_out.shape[:2], integer("n", count, 0, COUNT_LIMIT)
    return grad_out.new_empty(()).expand(shape)


@entry_point
def furthest_point_sampling(points: Tensor, nsamples: int) -> Tensor:
    """The first pick is always point 0. After it, none near the origin is picked."""
    check_shape("points", points.shape, "B", "N", 3)
    x, y, z = points.to(torch.promote_types(points.dtype, torch.float32)).unbind(2)
    skipped = (x * x + y * y + z * z).double() <= 1e-3
    usable = torch.where(skipped[..., None], torch.nan, points)
    usable[:, :1] = points[:, :1]
    picks = DERIVED["furthest_point_sample"](usable, nsamples)
    if picks.numel():  # once the distinct points run out, the first that is not skipped repeats
        first = skipped.int().argmin(1, keepdim=True)
        picks[:, 1:] = torch.where(picks[:, 1:] == 0, first, picks[:, 1:])
    return picks


@entry_point
def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return DERIVED["ball_query"](xyz, new_xyz, radius, nsample)[0]


@entry_point
def three_nn(unknowns: Tensor, knows: Tensor) -> tuple[Tensor, Tensor]:
    return squared_three_nn(unknowns, knows)


@entry_point
def gather_points(points: Tensor, idx: Tensor) -> Tensor:
    return DERIVED["gather_points"](points, idx)


@entry_point
def gather_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return by_features(GatherPoints(), grad_out, _features_like(grad_out, n), idx)


@entry_point
def group_points(points: Tensor, idx: Tensor) -> Tensor:
    return DERIVED["grouping_operation"](points, idx)


@entry_point
def group_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return by_features(GroupingOperation(), grad_out, _features_like(grad_out, n), idx)


@entry_point
def three_interpolate(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return DERIVED["three_interpolate"](points, idx, weight)


@entry_point
def three_interpolate_grad(grad_out: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return by_features(ThreeInterpolate(), grad_out, _features_like(grad_out, m), idx, weight)
