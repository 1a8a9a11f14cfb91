"""Clouds that reach each branch of the searches' and the groupings' kernels, against the CPU."""

import numpy as np
import pytest
from cases import assert_same_bits
from on_gpu import agree, every_device, up

import opsc


def with_holes(random):
    points = random.standard_normal((1, 1200, 4))
    points[0, ::7, 1], points[0, 3::11, 3], points[0, 0, 0] = np.nan, np.inf, -np.inf
    return points


CLOUDS = {
    "several nodes": lambda random: random.standard_normal((2, 2100, 3)),
    "a lattice, with ties": lambda random: random.integers(6, size=(2, 1300, 3)),
    "one point many times": lambda random: np.ones((1, 1100, 3)),
    "a line": lambda random: random.standard_normal((1, 1500, 1)),
    "five axes": lambda random: random.standard_normal((1, 1100, 5)),
    "far from the origin": lambda random: 1e4 + random.standard_normal((1, 1100, 3)),
    "not all finite": with_holes,
    "small": lambda random: random.standard_normal((5, 70, 2)),
}


@pytest.fixture(params=CLOUDS)
def clouds(request, random, dtype):
    """Points, and queries of which half are points too."""
    points = CLOUDS[request.param](random).astype(dtype)
    queries = points[:, :38].copy()
    queries[:, ::2] += random.standard_normal(queries[:, ::2].shape)
    return points, queries


@every_device
def test_furthest_points(clouds, device):
    agree(opsc.furthest_point_sample, clouds[:1], 90, device=device)


def test_furthest_points_with_several_leaves_in_a_bucket(random):
    agree(opsc.furthest_point_sample, [random.standard_normal((1, 34_000, 3), np.float32)], 40)


@every_device
@pytest.mark.parametrize("k", [1, 3, 33])
def test_nearest(clouds, k, device):
    found, expected = agree(opsc.knn, clouds, k, device=device)
    assert_same_bits(found[:2], expected[:2])


def test_chamfer_distance(clouds):
    agree(opsc.chamfer_distance, [clouds[0][:, :1100], clouds[1]])


@pytest.mark.parametrize(
    ("radius", "slots", "inner"), [(0, 2, 0), (1, 40, 0.5), (np.inf, 32, 0), (0.6, None, 0)]
)
def test_balls(clouds, radius, slots, inner):
    agree(opsc.ball_query, clouds, radius, slots, min_radius=inner)


def test_more_nodes_than_a_warp_has_lanes(random):
    points = random.standard_normal((1, 34_000, 3), np.float32)
    points[0, [5, 999, -1]] *= 1e6  # which the tree's grid leaves out
    agree(opsc.knn, [points, points[:, -9:]], 5)
    agree(opsc.ball_query, [points, points[:, -9:]], 0.2, None)


@pytest.mark.parametrize("slots", [16, None])
def test_stacked_clouds_of_any_sizes(slots, dtype, random):
    sizes, asking = np.array([0, 1100, 31, 0, 33, 1, 0]), np.array([2, 20, 0, 3, 9, 5, 0])
    points, centres = (random.standard_normal((n.sum(), 3), dtype) for n in (sizes, asking))
    (indices, _), _ = agree(opsc.stack_ball_query, [points, centres, sizes, asking], 0.8, slots)
    agree(opsc.stack_group_points, [points, indices, sizes, asking])


@pytest.mark.parametrize("slots", [16, None])
@pytest.mark.parametrize("sizes", [[2, 2], [4, -1]])
def test_counts_must_be_those_of_the_rows(sizes, slots):
    points, counts = up(np.ones((3, 3))), up(np.array([1, 2]))
    with pytest.raises(ValueError, match="point_counts must"):
        opsc.stack_ball_query(points, points, up(np.array(sizes)), counts, 1, slots)


@pytest.mark.parametrize("slots", [1, 40])
def test_voxel_query_of_several_warps_of_cells(slots, dtype, random):
    table = random.integers(-200, 300, (2, 5, 9, 11), np.int32)
    points, centres = random.random((300, 3), dtype), random.random((21, 3), dtype)
    cells = random.integers([0, -2, -2, -2], [2, 7, 11, 13], (21, 4))
    agree(opsc.voxel_query, [points, centres, cells, table], 0.6, slots, (1, 4, 3))


GROUPINGS = {  # clouds, channels, points, groups, slots
    "features in block memory": (2, 7, 300, 130, 33),
    "too many points for that": (1, 3, 9000, 70, 32),
    "far more points than slots": (2, 5, 3000, 3, 2),
    "several parts onto few points": (1, 2, 3, 300, 31),
}


@pytest.mark.parametrize("name", GROUPINGS)
@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_grouping(name, kind, dtype, random):
    clouds, channels, points, *slots = GROUPINGS[name]
    features = random.standard_normal((clouds, channels, points), dtype)
    indices = random.integers(points, size=(clouds, *slots), dtype=kind)
    agree(opsc.grouping_operation, [features, indices])
    agree(opsc.three_interpolate, [features, indices, random.random(indices.shape, dtype)])
