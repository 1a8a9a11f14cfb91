"""Cases for points, their neighbours, and sparse layers."""

from dataclasses import replace

import numpy as np

from opsc._core.checks import Array
from opsc.testing._cases.case import Cases, Draw, case, distant, emptied, giving_places, tied
from opsc.testing._cases.geometry import around_origin, far

_CUBE = [[0.0, 0, -1, 2, 2, 2, 0]]


def _on_faces(draw: Draw) -> Array:
    """Of `_CUBE`, and on the planes that halve it."""
    return draw.whole(-2, 3, 40, 3) / 2


def _beside_faces(draw: Draw) -> tuple[Array, Array]:
    """A turned box far away, and points that only rounding has moved off its sides."""
    (box,) = distant(far(around_origin(draw), "xyz")).args
    x, y, z, dx, dy, dz, yaw = box
    local = dx * draw.uniform(-0.45, 0.45, 40) + 1j * dy * draw.among([-0.5, 0.5], 40)
    places = complex(x, y) + local * np.exp(1j * yaw)
    heights = z + dz * draw.uniform(0.1, 0.9, 40)
    return box[None], np.column_stack([places.real, places.imag, heights])


def roiaware_pool3d(draw: Draw) -> Cases:
    scene = around_origin(draw, 3), draw.normal(60, 3), draw.normal(60, 2)
    yield (usual := case("usual", *scene, 2))
    yield case("means, on an oblong grid", *scene, (3, 2, 1), mode="avg")
    yield case("full voxels", *scene, 2, max_pts_per_voxel=3)
    yield case("z at the centre", *scene, 2, z_origin="center")
    yield distant(*_beside_faces(draw), draw.normal(40, 2), 2)
    yield tied(
        "points on faces, and tied maxima", _CUBE, _on_faces(draw), draw.whole(-3, -1, 40, 2), 2
    )
    yield emptied(usual, 1, 2)


roiaware_pool3d_sparse = roiaware_pool3d


def roipoint_pool3d(draw: Draw) -> Cases:
    scene = draw.normal(2, 20, 3), draw.normal(2, 20, 2), around_origin(draw, 2, 3)
    yield (usual := case("usual", *scene, 4))
    yield case("repeated points", *scene, 24)
    boxes = [[*_CUBE, [9, 9, 9, 1, 1, 1, 0]]]
    yield case(
        "points on faces, and an empty box", [_on_faces(draw)], draw.normal(1, 40, 2), boxes, 8
    )
    box, points = _beside_faces(draw)
    yield giving_places(distant([points], draw.normal(1, 40, 2), [box], 30))
    yield emptied(usual, 0, 1, 2)


def points_in_boxes_all(draw: Draw) -> Cases:
    scene = 1.5 * draw.normal(2, 30, 3), around_origin(draw, 2, 4)
    yield (usual := case("usual", *scene))
    yield case("z at the centre", *scene, z_origin="center")
    yield case("points on faces of identical boxes", [_on_faces(draw)], [_CUBE * 2])
    box, points = _beside_faces(draw)
    yield distant([points], [box])
    yield emptied(usual, 0, 1)


points_in_boxes_part = points_in_boxes_all


def voxelization(draw: Draw) -> Cases:
    points, grid = 1.5 * draw.normal(50, 4), ((1.0, 2.0, 4.0), (-2.0, -2.0, -2.0, 2.0, 4.0, 2.0))
    yield (usual := case("usual", points, *grid))
    yield case("full voxels, and too many", points, *grid, max_points=2, max_voxels=5)
    yield case("dynamic, with points on borders", draw.whole(-3, 5, 40, 4), *grid, max_points=-1)
    bounds = tuple(far([0, 0, 0, 6, 6, 6], "xyzxyz").tolist())
    beside = 0.3 * draw.among([1, 2, 3, 4, 6, 7, 8, 9], 40, 3)
    yield distant(far(beside, "xyz"), (0.3, 0.3, 0.3), bounds, max_points=-1)
    yield emptied(usual, 0)


def dynamic_scatter(draw: Draw) -> Cases:
    features, cells = draw.normal(20, 3), draw.integers(0, 2, 20, 3)
    for kind in ("max", "mean", "sum"):
        yield (usual := case(kind, features, cells, reduce_type=kind))
    yield tied("tied maxima", draw.whole(-3, -1, 20, 3), cells)
    yield case("points off the grid", features, np.where(cells[:, :1], cells, -1))
    some_negative = draw.integers(-1, 2, 20, 3).astype(np.int32)
    yield case("dropped points", features, some_negative, keep_negative=False)
    yield emptied(usual, 0, 1)


def furthest_point_sample(draw: Draw) -> Cases:
    yield (usual := case("usual", draw.normal(2, 20, 3), 6))
    yield tied("tied distances", draw.whole(0, 3, 2, 20, 3), 8)
    yield case("repeated points", np.repeat(draw.normal(1, 3, 3), 2, 1), 5)
    yield distant(far(usual.args[0], "xyz"), 6)
    yield emptied(usual, 0)


def furthest_point_sample_with_dist(draw: Draw) -> Cases:
    for each in furthest_point_sample(draw):
        points, count = each.args
        if each.name != "far from the origin":
            yield case(each.name, np.square(points[:, :, None] - points[:, None]).sum(3), count)


def chamfer_distance(draw: Draw) -> Cases:
    yield (usual := case("usual", draw.normal(2, 9, 3), draw.normal(2, 5, 3)))
    yield tied("tied distances", draw.whole(0, 3, 2, 12, 3), draw.whole(0, 3, 2, 8, 3))
    yield distant(*[far(cloud, "xyz") for cloud in usual.args])
    yield emptied(usual, 0, 1)


three_nn = chamfer_distance


def knn(draw: Draw) -> Cases:
    for each in chamfer_distance(draw):
        yield replace(each, args=(*each.args, 4))


def ball_query(draw: Draw) -> Cases:
    points, centres = draw.normal(2, 20, 3), draw.normal(2, 5, 3)
    yield (usual := case("usual", points, centres, 1.5, 4))
    yield case("balls that are not full, or empty", points, 2 * centres, 1.0, 6)
    lattice = draw.whole(0, 3, 2, 20, 3), draw.whole(0, 3, 2, 5, 3)
    yield case("distances equal to the radius", *lattice, 2.0, 20)
    yield case("an inner radius", *lattice, 2.5, 20, min_radius=1.0)
    yield distant(far(points, "xyz"), far(centres, "xyz"), 1.5, 4)
    yield emptied(usual, 0, 1)


def voxel_query(draw: Draw) -> Cases:
    table = np.full((2, 3, 4, 5), -1)
    table.flat[draw.permutation(table.size)[:60]] = np.arange(60)
    sites = np.argwhere(table >= 0)[table[table >= 0].argsort()]
    points = sites[:, :0:-1].astype(np.float64)  # x first, at the cells' own coordinates

    def asking(cells: Array, shift: Array | float = 0) -> tuple[Array, ...]:
        return points, cells[:, :0:-1] + shift * 1.0, cells, table

    arrays = asking(sites[:6], draw.uniform(-0.5, 0.5, 6, 3))
    yield (usual := case("usual", *arrays, 1.5, 4, 1))
    yield case("an oblong range", *arrays, 9.0, 20, (0, 1, 2))
    yield case("distances equal to the radius", *asking(sites[:6]), 2.0, 30, 2)
    beyond = np.array([[0, -1, 0, 0], [1, 1, 4, 5], [1, 9, 0, 0], [0, 1, -7, 2]])
    yield case("cells off the grid", *asking(beyond), 3.0, 4, 2)
    yield distant(far(arrays[0], "xyz"), far(arrays[1], "xyz"), *arrays[2:], 1.5, 4, 1)
    yield emptied(usual, 1, 2)


def stack_ball_query(draw: Draw) -> Cases:
    for each in ball_query(draw):
        points, centres, *options = each.args
        counts = [np.array(sizes[: len(points)], np.int64) for sizes in ([15, 25], [7, 3])]
        stacked = points.reshape(-1, 3), centres.reshape(-1, 3)
        yield case(each.name, *stacked, *counts, *options, **each.kwargs)


def _indexings(draw: Draw, *slots: int) -> Cases:
    features, count = draw.normal(2, 3, 20), int(np.prod(slots))
    distinct = [draw.permutation(20)[:count].reshape(slots) for _ in range(2)]
    yield (usual := case("usual", features, distinct))
    yield case("repeated indices", features, draw.integers(0, 3, 2, *slots))
    yield emptied(usual, 0, 1)


def gather_points(draw: Draw) -> Cases:
    return _indexings(draw, 7)


def grouping_operation(draw: Draw) -> Cases:
    return _indexings(draw, 5, 4)


def three_interpolate(draw: Draw) -> Cases:
    for each in _indexings(draw, 5, 3):
        yield case(each.name, *each.args, draw.uniform(0, 1, *each.args[1].shape))


def stack_group_points(draw: Draw) -> Cases:
    features, counts = draw.normal(12, 3), ([5, 7], [1, 2])
    yield (usual := case("usual", features, [[4, 0], [6, 1], [0, 3]], *counts))
    yield case("repeated indices", features, draw.integers(0, 2, 3, 4), *counts)
    yield emptied(usual, 0, 1, 2, 3)


def assign_score_withk(draw: Draw) -> Cases:
    arrays = draw.normal(2, 4, 3, 2), draw.normal(2, 6, 2, 5), draw.normal(2, 6, 2, 5)
    for kind in ("sum", "avg", "max"):
        yield (usual := case(kind, *arrays, draw.integers(0, 6, 2, 4, 3), aggregate=kind))
    yield case("repeated indices", *arrays, np.ones((2, 4, 3), np.int64))
    yield emptied(usual, 0, 1, 2, 3)


_GRID = 3, 4, 5


def _sites(draw: Draw) -> Array:
    return np.column_stack(np.unravel_index(draw.permutation(120)[:30], (2, *_GRID)))


def _table(draw: Draw) -> Array:
    """Six taps, from 8 inputs to 10 outputs, of which the last has no neighbour."""
    rows = np.stack([draw.permutation(14)[:10] for _ in range(6)])
    return np.where((rows < 8) & (np.arange(10) < 9), rows, -1).astype(np.int32)


def submanifold_neighbours(draw: Draw) -> Cases:
    yield (usual := case("usual", _sites(draw), _GRID))
    yield case("an oblong kernel", _sites(draw), _GRID, kernel_size=(1, 3, 5))
    yield case("dilation", _sites(draw), _GRID, dilation=2)
    yield emptied(usual, 0)


def sparse_neighbours(draw: Draw) -> Cases:
    yield (usual := case("usual", _sites(draw), _GRID, stride=2, padding=1))
    yield case("an even and oblong kernel", _sites(draw), _GRID, kernel_size=(1, 2, 3))
    yield case("transposed", _sites(draw), _GRID, kernel_size=2, stride=2, transposed=True)
    yield emptied(usual, 0)


def inverse_neighbours(draw: Draw) -> Cases:
    yield case("usual", _table(draw), 8)
    yield case("inputs that nothing reads", _table(draw), 11)
    yield case("empty input", _table(draw)[:, :0], 8)


def sparse_conv(draw: Draw) -> Cases:
    features, table, weight = draw.normal(8, 3), _table(draw), draw.normal(2, 3, 3, 4)
    yield case("usual", features, table, weight, draw.normal(4))
    yield case("no bias", features, table, weight)
    yield case("empty input", features[:0], table[:, :0], weight, draw.normal(4))


def sparse_max_pool(draw: Draw) -> Cases:
    features, table = draw.normal(8, 3), _table(draw)
    yield case("usual", features, table)
    yield tied("tied maxima", draw.whole(1, 3, 8, 3), table)
    yield case("negative maxima", features - 9, table)
    yield case("maxima that start at 0", features, table, initial=0)
    yield case("empty input", features[:0], table[:, :0])


def sparse_to_dense(draw: Draw) -> Cases:
    yield (usual := case("usual", draw.normal(30, 2), _sites(draw), _GRID, 2))
    yield case("a sample without sites", draw.normal(30, 2), _sites(draw), _GRID, 3)
    yield emptied(usual, 0, 1)
