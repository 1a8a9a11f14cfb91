"""``pointnet2_stack_cuda``: clouds of any sizes, one after the other, with features (N, C).

The ball query and grouping count within a cloud. The others give and take rows of the whole stack.
"""

from collections.abc import Callable
from typing import NoReturn

import torch
from torch import Tensor

from opsc._core.checks import COUNT_LIMIT, check_indices, check_shape
from opsc._ops.neighbours.clouds import check_counts
from opsc._ops.neighbours.grouping import (
    StackGroupPoints,
    ThreeInterpolate,
)
from opsc._ops.neighbours.nearest import SquaredThreeNn
from opsc.compat._points import by_features
from opsc.compat._stand_ins.pcdet import pointnet2_batch
from opsc.torch._apply import apply
from opsc.torch._buffers import entry_point, fill_tensors
from opsc.torch._functions.derived import DERIVED

farthest_point_sampling_wrapper = pointnet2_batch.farthest_point_sampling_wrapper


def _marked(indices: Tensor, counts: Tensor) -> Tensor:
    indices[:, 0].masked_fill_(counts == 0, -1)
    return indices


def _clouds(name: str, counts: Tensor, rows: Tensor) -> list[tuple[int, Tensor]]:
    """Each one's first row, and its points."""
    check_shape(name, counts.shape, "B")
    sizes = counts.cpu().numpy()
    check_indices(name, sizes, 0, COUNT_LIMIT, "counts")
    check_counts(name, sizes, len(rows))
    return list(zip((sizes.cumsum() - sizes).tolist(), rows.split(sizes.tolist())))


@entry_point
def ball_query_wrapper(
    B: int,
    M: int,
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    idx: Tensor,
) -> None:
    check_shape("new_xyz", new_xyz.shape, M, 3)
    check_shape("xyz_batch_cnt", xyz_batch_cnt.shape, B)
    found = DERIVED["stack_ball_query"](
        xyz, new_xyz, xyz_batch_cnt, new_xyz_batch_cnt, radius, nsample
    )
    fill_tensors(idx=(idx, _marked(*found)))


@entry_point
def voxel_query_wrapper(
    M: int,
    R1: int,
    R2: int,
    R3: int,
    nsample: int,
    radius: float,
    z_range: int,
    y_range: int,
    x_range: int,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> None:
    check_shape("new_xyz", new_xyz.shape, M, 3)
    check_shape("point_indices", point_indices.shape, "B", R1, R2, R3)
    reach = z_range, y_range, x_range
    found = DERIVED["voxel_query"](xyz, new_xyz, new_coords, point_indices, radius, nsample, reach)
    fill_tensors(idx=(idx, _marked(*found)))


@entry_point
def stack_farthest_point_sampling_wrapper(
    points: Tensor, temp: Tensor, xyz_batch_cnt: Tensor, idx: Tensor, num_sampled_points: Tensor
) -> None:
    clouds = _clouds("xyz_batch_cnt", xyz_batch_cnt, points)
    check_shape("num_sampled_points", num_sampled_points.shape, len(clouds))
    picks = [
        start + DERIVED["furthest_point_sample"](cloud, count)
        for (start, cloud), count in zip(clouds, num_sampled_points.tolist())
        if count
    ]
    fill_tensors(idx=(idx, torch.cat([points.new_empty(0, dtype=torch.int32), *picks])))


@entry_point
def group_points_wrapper(
    B: int,
    M: int,
    C: int,
    nsample: int,
    features: Tensor,
    features_batch_cnt: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    out: Tensor,
) -> None:
    check_shape("idx_batch_cnt", idx_batch_cnt.shape, B)
    check_shape("out", out.shape, M, C, nsample)
    fill_tensors(
        out=(out, DERIVED["stack_group_points"](features, idx, features_batch_cnt, idx_batch_cnt))
    )


@entry_point
def group_points_grad_wrapper(
    B: int,
    M: int,
    C: int,
    N: int,
    nsample: int,
    grad_out: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    features_batch_cnt: Tensor,
    grad_features: Tensor,
) -> None:
    check_shape("idx_batch_cnt", idx_batch_cnt.shape, B)
    check_shape("idx", idx.shape, M, nsample)
    check_shape("grad_features", grad_features.shape, N, C)
    arrays = grad_features, idx, features_batch_cnt, idx_batch_cnt
    fill_tensors(grad_features=(grad_features, by_features(StackGroupPoints(), grad_out, *arrays)))


@entry_point
def three_nn_wrapper(
    unknown: Tensor,
    unknown_batch_cnt: Tensor,
    known: Tensor,
    known_batch_cnt: Tensor,
    dist2: Tensor,
    idx: Tensor,
) -> None:
    check_shape("unknown", unknown.shape, "N", "D")
    check_shape("unknown_batch_cnt", unknown_batch_cnt.shape, "B")
    check_shape("known_batch_cnt", known_batch_cnt.shape, *unknown_batch_cnt.shape)
    squares, rows = apply(SquaredThreeNn(), [unknown, known, unknown_batch_cnt, known_batch_cnt])
    starts = known_batch_cnt.cumsum(0) - known_batch_cnt
    rows += starts.repeat_interleave(unknown_batch_cnt.long(), output_size=len(unknown))[:, None]
    fill_tensors(dist2=(dist2, squares), idx=(idx, rows))


@entry_point
def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    fill_tensors(out=(out, DERIVED["three_interpolate"](features.T, idx, weight).T))


@entry_point
def three_interpolate_grad_wrapper(
    grad_out: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor
) -> None:
    gradient = by_features(ThreeInterpolate(), grad_out.T, grad_features.T, idx, weight)
    fill_tensors(grad_features=(grad_features, gradient.T))


def _absent(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object) -> NoReturn:
        raise NotImplementedError(f"OpenPCDet's {name}, for PV-RCNN++, is not in opsc")

    return refuse


vector_pool_wrapper = _absent("vector_pool_wrapper")
vector_pool_grad_wrapper = _absent("vector_pool_grad_wrapper")
query_stacked_local_neighbor_idxs_wrapper_stack = _absent(
    "query_stacked_local_neighbor_idxs_wrapper_stack"
)
query_three_nn_by_stacked_local_idxs_wrapper_stack = _absent(
    "query_three_nn_by_stacked_local_idxs_wrapper_stack"
)
