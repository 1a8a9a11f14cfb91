"""Points and their neighbours. The last point of a cloud always counts."""

import numpy as np

from opsc._core.checks import Array
from opsc.testing._cases.case import Cases, Draw, case
from opsc.testing._cases.geometry import around_origin
from opsc.testing._cases.sizes.axes import Sizes, sizes


def _scene(draw: Draw, clouds: int, boxes: int, points: int) -> tuple[Array, Array]:
    """The last box stands apart, around the last point."""
    solids, cloud = around_origin(draw, clouds, boxes), 0.85 * draw.normal(clouds, points, 3)
    solids[:, -1, :2] += 9
    cloud[:, -1] = solids[:, -1, :3] + draw.uniform([-0.5, -0.5, 0.5], [0.5, 0.5, 1.5], clouds, 3)
    return solids, cloud


def _features(draw: Draw, points: int, channels: int) -> Array:
    """The last point narrowly beats the last but two, with which it shares a voxel."""
    features = draw.normal(points, channels)
    features[[-3, -1]] = draw.uniform([[2.5], [3.5]], [[3], [4]], 2, channels)
    return features


def roiaware_pool3d(draw: Draw) -> Cases:
    for n in sizes("boxes*", *[f"{axis}_voxels points*" for axis in "xyz"], "channels"):
        (boxes,), (points,) = _scene(draw, 1, n.boxes, n.points + 8)
        grid = n.x_voxels, n.y_voxels, n.z_voxels
        boxes[-1, 6] = 0
        points[-2] = boxes[-1, :3] + boxes[-1, 3:6] * [0.499, 0.499, 0.999]  # in the last voxel
        points[-3] = points[-1]
        scene = boxes, points, _features(draw, len(points), n.channels)
        yield case(n.name, *scene, grid)
        if n.channels > 64 or n.z_voxels > 64:
            yield case(f"{n.name}, means", *scene, grid, mode="avg")


roiaware_pool3d_sparse = roiaware_pool3d


def roipoint_pool3d(draw: Draw) -> Cases:
    for n in sizes("clouds", "boxes*", "channels", "samples points*"):
        boxes, points = _scene(draw, n.clouds, n.boxes, n.points + 8)
        boxes[[0, -1], [-1, 0], 2] = 9  # empty
        yield case(n.name, points, draw.normal(*points.shape[:2], n.channels), boxes, n.samples)


def points_in_boxes_all(draw: Draw) -> Cases:
    for n in sizes("clouds", "boxes* points*"):
        boxes, points = _scene(draw, n.clouds, n.boxes, n.points + 8)
        yield case(n.name, points, boxes)


points_in_boxes_part = points_in_boxes_all


def voxelization(draw: Draw) -> Cases:
    grid = (0.5, 1.0, 2.0), (-2.0, -3.0, -5.0, 2.0, 4.0, 5.0)
    for n in sizes("slots", "channels", "points*"):
        points = draw.uniform(-1.9, 2.9, n.points + 8, n.channels + 3)
        points[-1, :3] = 1.7, -2.6, -4.1
        crowd = draw.uniform(0.05, 0.45, n.slots + 1, n.channels + 3)  # in one voxel
        yield case(n.name, np.vstack([crowd, points]), *grid, max_points=n.slots)
    yield case(f"{n.name}, dynamic", points, *grid, max_points=-1)


def dynamic_scatter(draw: Draw) -> Cases:
    for n in sizes("channels", "points*"):
        features = _features(draw, n.points + 8, n.channels)
        cells = draw.integers(0, 6 if n.points > 64 else 2, len(features), 3)
        cells[[-3, -1]] = 6, 5, 4
        yield case(n.name, features, cells)
        yield case(f"{n.name}, means", features, cells, reduce_type="mean")


def _coordinates(n: Sizes) -> int:
    """Only the case that is named for it has other than 3."""
    return n.coordinates if n.coordinates > 64 else 3


def furthest_point_sample(draw: Draw) -> Cases:
    for n in sizes("coordinates", "clouds", "samples points*"):
        points = draw.normal(n.clouds, n.points + 8, _coordinates(n))
        points[..., -1] *= np.sqrt(_coordinates(n))  # the last coordinate counts too
        points[:, -1] = 9
        yield case(n.name, points, max(n.samples, 5))


def furthest_point_sample_with_dist(draw: Draw) -> Cases:
    for n in sizes("clouds", "samples points*"):
        points = draw.normal(min(n.clouds, 1) if n.points > 64 else n.clouds, n.points + 8, 3)
        points[:, -1] = 4
        squares = np.square(points[:, :, None] - points[:, None]).sum(3)
        yield case(n.name, squares, max(n.samples, 4))


def _clouds(draw: Draw, n: Sizes) -> tuple[Array, Array]:
    """Distances are about 1 in any dimension. The last of each cloud are each other's nearest."""
    points, queries = (
        draw.normal(n.clouds, count, _coordinates(n)) / np.sqrt(2 * _coordinates(n))
        for count in (n.points + 8, n.queries)
    )
    queries[:, -1] = 1
    points[:, -1] = 1 + 0.1 * points[:, 0]
    return points, queries


def knn(draw: Draw) -> Cases:
    for n in sizes("coordinates", "clouds", "queries* points*", "neighbours points"):
        yield case(n.name, *_clouds(draw, n), n.neighbours)


def chamfer_distance(draw: Draw) -> Cases:
    for n in sizes("coordinates", "clouds", "queries* points*"):
        yield case(n.name, *_clouds(draw, n)[::-1])


three_nn = chamfer_distance


def ball_query(draw: Draw) -> Cases:
    for n in sizes("coordinates", "clouds", "queries* points*", "slots points*"):
        radius = 1.3 if n.slots > 64 else 0.3 if n.queries > 64 else 1.0
        yield case(n.name, *_clouds(draw, n), radius, max(n.slots, 6))


def _counts(draw: Draw, total: int, clouds: int) -> Array:
    """Unlike, and at least 1."""
    return 1 + np.bincount(draw.integers(0, clouds, total - clouds), minlength=clouds)


def stack_ball_query(draw: Draw) -> Cases:
    for each in ball_query(draw):
        points, centres, *options = each.args
        rows = [array.reshape(-1, array.shape[-1])[1:] for array in (points, centres)]
        yield case(
            each.name, *rows, *[_counts(draw, len(part), len(points)) for part in rows], *options
        )


def voxel_query(draw: Draw) -> Cases:
    for n in sizes("clouds", "layers", "rows", "columns", "queries* points*", "slots points*"):
        grid = n.clouds, *(size + 3 * (n.points > 64) for size in (n.layers, n.rows, n.columns))
        table = draw.indices(n.points + 8, *grid)
        table[draw.uniform(0, 1, *grid) < 0.2] = -1
        cells = np.column_stack([draw.indices(size, n.queries) for size in grid])
        table[tuple(cells[-1])] = n.points + 7
        points, centres = draw.normal(n.points + 8, 3), draw.normal(n.queries, 3)
        points[-1] = centres[-1] = 2
        is_wide = n.slots > 64
        options = (9.0, n.slots, 4) if is_wide else (2.0, max(n.slots, 6), 1)
        yield case(n.name, points, centres, cells, table, *options)


def _indexed(draw: Draw, n: Sizes, *slots: int) -> tuple[Array, Array]:
    return draw.normal(n.clouds, n.channels, n.points), draw.indices(n.points, n.clouds, *slots)


def gather_points(draw: Draw) -> Cases:
    for n in sizes("clouds", "channels", "points* samples*"):
        yield case(n.name, *_indexed(draw, n, n.samples))


def grouping_operation(draw: Draw) -> Cases:
    for n in sizes("clouds", "channels", "points* groups*", "slots"):
        yield case(n.name, *_indexed(draw, n, n.groups, n.slots))


def three_interpolate(draw: Draw) -> Cases:
    for n in sizes("channels", "clouds", "points* samples*"):
        features, indices = _indexed(draw, n, n.samples, 3)
        yield case(n.name, features, indices, draw.uniform(0, 1, *indices.shape))


def stack_group_points(draw: Draw) -> Cases:
    for n in sizes("clouds", "channels", "slots", "groups* points*"):
        owned, asked = (_counts(draw, size + n.clouds, n.clouds) for size in (n.points, n.groups))
        owned[-1] += 1
        indices = [draw.indices(size, rows, n.slots) for size, rows in zip(owned, asked)]
        yield case(n.name, draw.normal(owned.sum(), n.channels), np.vstack(indices), owned, asked)


def assign_score_withk(draw: Draw) -> Cases:
    for n in sizes("clouds", "kernels", "channels", "slots", "groups* points*"):
        features = draw.normal(2, n.clouds, n.points, n.kernels, n.channels)
        indices = draw.indices(n.points, n.clouds, n.groups, n.slots)
        indices[:, 0, 0], indices[:, -1, 0] = n.points - 1, 0  # the centres
        yield case(n.name, draw.normal(*indices.shape, n.kernels), *features, indices)
