"""``pointnet2_batch_cuda``. A gradient's buffer also gives the features' shape."""

import opsc
from opsc._core.arrays import fill
from opsc._core.checks import Array, check_shape
from opsc.compat._points import interpolation_gradient, squared_three_nn
from opsc.torch._buffers import on_tensors


@on_tensors("idx")
def farthest_point_sampling_wrapper(
    b: int, n: int, m: int, points: Array, temp: Array, idx: Array
) -> None:
    check_shape("points", points.shape, b, n, 3)
    fill(idx=(idx, opsc.furthest_point_sample(points, m)))


@on_tensors("idx")
def ball_query_wrapper(
    b: int, n: int, m: int, radius: float, nsample: int, new_xyz: Array, xyz: Array, idx: Array
) -> None:
    check_shape("xyz", xyz.shape, b, n, 3)
    check_shape("new_xyz", new_xyz.shape, b, m, 3)
    fill(idx=(idx, opsc.ball_query(xyz, new_xyz, radius, nsample)[0]))


@on_tensors("dist2", "idx")
def three_nn_wrapper(
    b: int, n: int, m: int, unknown: Array, known: Array, dist2: Array, idx: Array
) -> None:
    check_shape("unknown", unknown.shape, b, n, 3)
    check_shape("known", known.shape, b, m, 3)
    squares, indices = squared_three_nn(unknown, known)
    fill(dist2=(dist2, squares), idx=(idx, indices))


@on_tensors("out")
def gather_points_wrapper(
    b: int, c: int, n: int, npoints: int, points: Array, idx: Array, out: Array
) -> None:
    check_shape("points", points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints)
    fill(out=(out, opsc.gather_points(points, idx)))


@on_tensors("grad_points")
def gather_points_grad_wrapper(
    b: int, c: int, n: int, npoints: int, grad_out: Array, idx: Array, grad_points: Array
) -> None:
    check_shape("grad_points", grad_points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints)
    fill(grad_points=(grad_points, opsc.gather_points_backward(grad_out, grad_points, idx)))


@on_tensors("out")
def group_points_wrapper(
    b: int, c: int, n: int, npoints: int, nsample: int, points: Array, idx: Array, out: Array
) -> None:
    check_shape("points", points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints, nsample)
    fill(out=(out, opsc.grouping_operation(points, idx)))


@on_tensors("grad_points")
def group_points_grad_wrapper(
    b: int,
    c: int,
    n: int,
    npoints: int,
    nsample: int,
    grad_out: Array,
    idx: Array,
    grad_points: Array,
) -> None:
    check_shape("grad_points", grad_points.shape, b, c, n)
    check_shape("idx", idx.shape, b, npoints, nsample)
    fill(grad_points=(grad_points, opsc.grouping_operation_backward(grad_out, grad_points, idx)))


@on_tensors("out")
def three_interpolate_wrapper(
    b: int, c: int, m: int, n: int, points: Array, idx: Array, weight: Array, out: Array
) -> None:
    check_shape("points", points.shape, b, c, m)
    check_shape("idx", idx.shape, b, n, 3)
    fill(out=(out, opsc.three_interpolate(points, idx, weight)))


@on_tensors("grad_points")
def three_interpolate_grad_wrapper(
    b: int, c: int, n: int, m: int, grad_out: Array, idx: Array, weight: Array, grad_points: Array
) -> None:
    check_shape("grad_points", grad_points.shape, b, c, m)
    check_shape("idx", idx.shape, b, n, 3)
    gradient = interpolation_gradient(grad_out, grad_points, idx, weight)
    fill(grad_points=(grad_points, gradient))
