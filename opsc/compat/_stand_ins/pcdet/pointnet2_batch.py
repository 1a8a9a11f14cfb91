"""``pointnet2_batch_cuda``. A gradient's buffer also gives the features' shape."""

from torch import Tensor

from opsc._core.checks import check_shape
from opsc._ops.neighbours.grouping import GatherPoints, GroupingOperation, ThreeInterpolate
from opsc.compat._points import by_features, squared_three_nn
from opsc.torch._buffers import entry_point, fill_tensors
from opsc.torch._functions.derived import DERIVED


@entry_point
def farthest_point_sampling_wrapper(
    b: int, n: int, m: int, points: Tensor, temp: Tensor, idx: Tensor
) -> None:
    check_shape("points", points.shape, b, n, 3)
    fill_tensors(idx=(idx, DERIVED["furthest_point_sample"](points, m)))


@entry_point
def ball_query_wrapper(
    b: int, n: int, m: int, radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor
) -> None:
    check_shape("xyz", xyz.shape, b, n, 3)
    check_shape("new_xyz", new_xyz.shape, b, m, 3)
    fill_tensors(idx=(idx, DERIVED["ball_query"](xyz, new_xyz, radius, nsample)[0]))


@entry_point
def three_nn_wrapper(
    b: int, n: int, m: int, unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    check_shape("unknown", unknown.shape, b, n, 3)
    check_shape("known", known.shape, b, m, 3)
    squares, indices = squared_three_nn(unknown, known)
    fill_tensors(dist2=(dist2, squares), idx=(idx, indices))


@entry_point
def gather_points_wrapper(
    b: int, c: int, n: int, npoints: int, points: Tensor, idx: Tensor, out: Tensor
) -> None:
    check_shape("points", points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints)
    fill_tensors(out=(out, DERIVED["gather_points"](points, idx)))


@entry_point
def gather_points_grad_wrapper(
    b: int, c: int, n: int, npoints: int, grad_out: Tensor, idx: Tensor, grad_points: Tensor
) -> None:
    check_shape("grad_points", grad_points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints)
    fill_tensors(grad_points=(grad_points, by_features(GatherPoints(), grad_out, grad_points, idx)))


@entry_point
def group_points_wrapper(
    b: int, c: int, n: int, npoints: int, nsample: int, points: Tensor, idx: Tensor, out: Tensor
) -> None:
    check_shape("points", points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints, nsample)
    fill_tensors(out=(out, DERIVED["grouping_operation"](points, idx)))


@entry_point
def group_points_grad_wrapper(
    b: int,
    c: int,
    n: int,
    npoints: int,
    nsample: int,
    grad_out: Tensor,
    idx: Tensor,
    grad_points: Tensor,
) -> None:
    check_shape("grad_points", grad_points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints, nsample)
    fill_tensors(
        grad_points=(grad_points, by_features(GroupingOperation(), grad_out, grad_points, idx))
    )


@entry_point
def three_interpolate_wrapper(
    b: int, c: int, m: int, n: int, points: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    check_shape("points", points.shape, b, c, m)
    check_shape("idx", idx.shape, b, n, 3)
    fill_tensors(out=(out, DERIVED["three_interpolate"](points, idx, weight)))


@entry_point
def three_interpolate_grad_wrapper(
    b: int,
    c: int,
    n: int,
    m: int,
    grad_out: Tensor,
    idx: Tensor,
    weight: Tensor,
    grad_points: Tensor,
) -> None:
    check_shape("grad_points", grad_points.shape, b, c, m)
    check_shape("idx", idx.shape, b, n, 3)
    gradient = by_features(ThreeInterpolate(), grad_out, grad_points, idx, weight)
    fill_tensors(grad_points=(grad_points, gradient))
