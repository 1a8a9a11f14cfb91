"""``pointnet2_stack_cuda``: clouds of any sizes, one after the other, with features (N, C).

The ball query and grouping count within a cloud. The others give and take rows of the whole stack.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

import opsc
from opsc._core.arrays import fill
from opsc._core.checks import COUNT_LIMIT, Array, check_indices, check_shape
from opsc._ops.neighbours.clouds import ends_of
from opsc.compat._points import interpolation_gradient, squared_three_nn
from opsc.compat._stand_ins.pcdet import pointnet2_batch
from opsc.torch._buffers import on_tensors

farthest_point_sampling_wrapper = pointnet2_batch.farthest_point_sampling_wrapper


def _marked(indices: Array, counts: Array) -> Array:
    indices[counts == 0, 0] = -1
    return indices


def _clouds(name: str, counts: Array, rows: Array, *clouds: int) -> list[tuple[int, Array]]:
    """Each one's first row, and its points."""
    check_shape(name, counts.shape, *clouds or "B")
    check_indices(name, counts, 0, COUNT_LIMIT, "counts")
    ends = ends_of(name, counts, len(rows)).tolist()
    return [(start, rows[start:end]) for start, end in zip([0, *ends], ends)]


@on_tensors("idx")
def ball_query_wrapper(
    B: int,
    M: int,
    radius: float,
    nsample: int,
    new_xyz: Array,
    new_xyz_batch_cnt: Array,
    xyz: Array,
    xyz_batch_cnt: Array,
    idx: Array,
) -> None:
    check_shape("new_xyz", new_xyz.shape, M, 3)
    check_shape("xyz_batch_cnt", xyz_batch_cnt.shape, B)
    found = opsc.stack_ball_query(xyz, new_xyz, xyz_batch_cnt, new_xyz_batch_cnt, radius, nsample)
    fill(idx=(idx, _marked(*found)))


@on_tensors("idx")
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
    new_xyz: Array,
    xyz: Array,
    new_coords: Array,
    point_indices: Array,
    idx: Array,
) -> None:
    check_shape("new_xyz", new_xyz.shape, M, 3)
    check_shape("point_indices", point_indices.shape, "B", R1, R2, R3)
    reach = z_range, y_range, x_range
    found = opsc.voxel_query(xyz, new_xyz, new_coords, point_indices, radius, nsample, reach)
    fill(idx=(idx, _marked(*found)))


@on_tensors("idx")
def stack_farthest_point_sampling_wrapper(
    points: Array, temp: Array, xyz_batch_cnt: Array, idx: Array, num_sampled_points: Array
) -> None:
    clouds = _clouds("xyz_batch_cnt", xyz_batch_cnt, points)
    check_shape("num_sampled_points", num_sampled_points.shape, len(clouds))
    picks = [
        start + opsc.furthest_point_sample(cloud, count)
        for (start, cloud), count in zip(clouds, num_sampled_points)
        if count
    ]
    fill(idx=(idx, np.concatenate([np.empty(0, np.int32), *picks])))


@on_tensors("out")
def group_points_wrapper(
    B: int,
    M: int,
    C: int,
    nsample: int,
    features: Array,
    features_batch_cnt: Array,
    idx: Array,
    idx_batch_cnt: Array,
    out: Array,
) -> None:
    check_shape("idx_batch_cnt", idx_batch_cnt.shape, B)
    check_shape("out", out.shape, M, C, nsample)
    fill(out=(out, opsc.stack_group_points(features, idx, features_batch_cnt, idx_batch_cnt)))


@on_tensors("grad_features")
def group_points_grad_wrapper(
    B: int,
    M: int,
    C: int,
    N: int,
    nsample: int,
    grad_out: Array,
    idx: Array,
    idx_batch_cnt: Array,
    features_batch_cnt: Array,
    grad_features: Array,
) -> None:
    check_shape("idx_batch_cnt", idx_batch_cnt.shape, B)
    check_shape("idx", idx.shape, M, nsample)
    check_shape("grad_features", grad_features.shape, N, C)
    arrays = grad_features, idx, features_batch_cnt, idx_batch_cnt
    fill(grad_features=(grad_features, opsc.stack_group_points_backward(grad_out, *arrays)))


@on_tensors("dist2", "idx")
def three_nn_wrapper(
    unknown: Array,
    unknown_batch_cnt: Array,
    known: Array,
    known_batch_cnt: Array,
    dist2: Array,
    idx: Array,
) -> None:
    targets = _clouds("unknown_batch_cnt", unknown_batch_cnt, unknown)
    sources = _clouds("known_batch_cnt", known_batch_cnt, known, len(targets))
    squares, rows = (
        np.empty((len(unknown), 3), unknown.dtype),
        np.empty((len(unknown), 3), np.int32),
    )
    for (first, asking), (start, cloud) in zip(targets, sources):
        own = slice(first, first + len(asking))
        squares[own], rows[own] = squared_three_nn(asking, cloud)
        rows[own] += start
    fill(dist2=(dist2, squares), idx=(idx, rows))


@on_tensors("out")
def three_interpolate_wrapper(features: Array, idx: Array, weight: Array, out: Array) -> None:
    fill(out=(out, opsc.three_interpolate(features.T, idx, weight).T))


@on_tensors("grad_features")
def three_interpolate_grad_wrapper(
    grad_out: Array, idx: Array, weight: Array, grad_features: Array
) -> None:
    gradient = interpolation_gradient(grad_out.T, grad_features.T, idx, weight)
    fill(grad_features=(grad_features, gradient.T))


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
