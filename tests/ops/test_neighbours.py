"""Searches on clouds that defeat an index, and on the input that breaks other libraries."""

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits

import opsc
from opsc.testing import _references as references

CLOUDS = {
    "even": lambda random: random.standard_normal((3000, 3)),
    "all equal": lambda random: np.ones((3000, 3)),
    "on a line": lambda random: random.random((3000, 1)) * [1, 2, 3],
    "one far outlier": lambda random: np.vstack([random.random((2999, 3)), [1e18, 0, 0]]),
    "overflowing": lambda random: random.choice([-3e38, -1e20, 0, 1, 1e19, 3e38], (3000, 3)),
    "on a grid": lambda random: random.integers(0, 12, (3000, 3)),
    "far from the origin": lambda random: random.integers(0, 30, (3000, 2)) / 4 + 2**20,
    "tiny": lambda random: 1e-22 * random.standard_normal((3000, 3)),
    "with NaNs": lambda random: np.where(
        random.random((3000, 3)) < 0.2, np.nan, random.random((3000, 3))
    ),
}


@pytest.mark.parametrize("kind", CLOUDS)
def test_searches_equal_brute_force_to_the_bit(kind, dtype, isa, random):
    points = CLOUDS[kind](random).astype(dtype)
    queries = np.vstack([points[-15:], (points[:15] / 2 + points[15:30] / 2)])
    for name, *arguments in [
        ("knn", queries, 20),
        ("knn", queries[:3], 3001),
        ("ball_query", queries, 1, 7),
        ("ball_query", queries, np.inf, 30),
        ("ball_query", queries[:3], 2, None),
    ]:
        with np.errstate(all="ignore"):
            expected = getattr(references, name)(points, *arguments)
        assert_same_bits(getattr(opsc, name)(points, *arguments), expected)
    with np.errstate(all="ignore"):
        expected = references.furthest_point_sample(points, 300)
    np.testing.assert_array_equal(opsc.furthest_point_sample(points, 300), expected)


def test_on_a_real_scan(data):
    points = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)[:, :3]
    picks = opsc.furthest_point_sample(points, 256)
    np.testing.assert_array_equal(picks, references.furthest_point_sample(points, 256))
    assert_same_bits(opsc.knn(points, points[picks], 16), references.knn(points, points[picks], 16))
    arguments = points, points[picks], 0.8, 32
    assert_same_bits(opsc.ball_query(*arguments), references.ball_query(*arguments))


@pytest.mark.native
def test_millions_of_points(random):
    points = random.random((2_200_000, 2), np.float32)
    opsc._opsc.read_scratch_peak()
    picks = opsc.furthest_point_sample(points, 5)
    assert opsc._opsc.read_scratch_peak() < 60 * len(points)
    np.testing.assert_array_equal(picks, references.furthest_point_sample(points, 5))
    nearest = opsc.knn(points[picks], points, 1)[1]  # mmcv misaddresses beyond 2^21 queries
    np.testing.assert_array_equal(nearest[-99:], references.knn(points[picks], points[-99:], 1)[1])


def test_the_first_pick_repeats_once_every_point_is_taken():
    points = [[np.nan, 0], [0, 0], [0, 0], [1e-4, 0]]
    assert opsc.furthest_point_sample(points, 5).tolist() == [1, 3, 1, 1, 1]


def test_a_ball_is_open_and_an_empty_one_can_be_grouped():
    points = [[3, 4], [0, 0], [0, 1], [0, 2]]
    indices, counts = opsc.ball_query(points, [[0, 0], [50, 50]], 5, 3, min_radius=2)
    assert (indices.tolist(), counts.tolist()) == ([[1, 3, 1], [0, 0, 0]], [2, 0])
    assert opsc.grouping_operation([[5, 6, 7, 8]], indices).tolist() == [[[6, 8, 6], [5, 5, 5]]]


@pytest.mark.parametrize("sizes", [(30, 7), (1, 9), (0, 4), (0, 0)])
def test_chamfer_gradients_of_both_outputs(sizes, random):
    first, second = (random.standard_normal((2, size, 3)) for size in sizes)
    grads = [random.standard_normal((2, size)) for size in sizes]
    expected = references.chamfer_distance_backward(grads, first, second)
    assert_matches(opsc.chamfer_distance_backward(grads, first, second), expected, np.float64)


@pytest.mark.parametrize("size", [0, 5])
def test_many_small_clouds_take_little_scratch(size, random):
    clouds, queries = random.random((6000, size, 3)), random.random((6000, 2, 3))
    opsc.set_num_threads(64)
    opsc._opsc.read_scratch_peak()
    distances, _ = opsc.knn(clouds, queries, 1)
    _, counts = opsc.ball_query(clouds, queries, 0.5, 5)
    squares = ((clouds[:, None] - queries[:, :, None]) ** 2).sum(3)
    np.testing.assert_allclose(distances[..., 0] ** 2, squares.min(2, initial=np.inf))
    np.testing.assert_array_equal(counts, (squares < 0.25).sum(2))
    if size:
        furthest = ((clouds - clouds[:, :1]) ** 2).sum(2).argmax(1)
        np.testing.assert_array_equal(opsc.furthest_point_sample(clouds, 2)[:, 1], furthest)
    assert opsc._opsc.read_scratch_peak() < 116 * len(clouds)  # 16 are where the clouds end


@pytest.mark.parametrize("inner", [0.7, 1.2, 2])
def test_a_hollow_ball_still_holds_its_centre(inner, dtype, isa, random):
    points = random.random((1500, 3)).astype(dtype)
    squares = ((points[:, None] - points) ** 2).sum(2)
    hits = (squares == 0) | (squares >= dtype(inner) ** 2)
    indices, counts = opsc.ball_query(points, points, 5, 4, min_radius=inner)
    np.testing.assert_array_equal(counts, hits.sum(1).clip(max=4))
    np.testing.assert_array_equal(indices[:, 0], hits.argmax(1))
