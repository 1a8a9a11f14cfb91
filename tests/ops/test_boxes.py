"""Suppression, corners and vertex order."""

import itertools

import numpy as np
import pytest
from draw import random_boxes

import opsc


def test_nms_finds_a_duplicate_however_it_is_written(dtype, isa, random):
    boxes = random_boxes(random, 300) + np.outer(20 * np.arange(300), [1, 0, 0, 0, 0])
    turned = boxes + np.array([0, 0, 0, 0, np.pi])
    swapped = boxes[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]
    every = np.concatenate([boxes, turned, swapped]).astype(dtype)
    assert opsc.nms_rotated(every, np.ones(900), 0.999).tolist() == list(range(300))


def test_nms_suppresses_within_a_label_only():
    boxes = np.tile([0, 0, 2, 1, 0.3], (4, 1))
    assert opsc.nms_rotated(boxes, [1, 2, 3, 4], 0.5, labels=[7, 7, -1, -1]).tolist() == [3, 1]


def test_nms_needs_an_iou_strictly_above_the_threshold(isa):
    parallel = [[0, 0, 10, 1, 0.7], [0, 2, 10, 1, 0.7]]
    touching = [[0, 0, 2, 2, 0], [2, 0, 2, 2, 0]]
    assert opsc.nms_rotated(parallel, [2, 1], 0).tolist() == [0, 1]
    assert opsc.nms_rotated(touching, [2, 1], 0).tolist() == [0, 1]
    assert opsc.nms_rotated([[0, 0, 2, 2, 0], [0, 0, 2, 1, 0]], [2, 1], 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("score_dtype", [np.uint8, np.int64, np.float16, np.float64])
def test_nms_breaks_ties_by_lower_index(score_dtype):
    boxes = np.outer(np.arange(100), [9, 0, 0, 0, 0]) + np.array([0, 0, 1, 1, 0])
    kept = opsc.nms_rotated(boxes, (np.arange(100) % 2).astype(score_dtype), 0.5)
    assert kept.tolist() == [*range(1, 100, 2), *range(0, 100, 2)]


def test_nms_refuses_a_nan_score():
    with pytest.raises(ValueError, match="scores"):
        opsc.nms_rotated(np.ones((2, 5)), [1, np.nan], 0.5)


def test_nms_on_100000_boxes_equals_nms_on_each_cluster(random):
    clusters = random_boxes(random, (2000, 50), spread=5)
    clusters[..., :2] += 30 * np.stack(np.divmod(np.arange(2000), 45), 1)[:, None]
    scores = random.random((2000, 50))
    opsc._opsc.read_scratch_peak()
    kept = opsc.nms_rotated(clusters.reshape(-1, 5), scores.ravel(), 0.1)
    assert 0 < opsc._opsc.read_scratch_peak() < 320 * 100_000  # with the sorted boxes
    each = [50 * i + opsc.nms_rotated(clusters[i], scores[i], 0.1) for i in range(2000)]
    np.testing.assert_array_equal(np.sort(kept), np.sort(np.concatenate(each)))


@pytest.mark.parametrize(
    ("convention", "low", "high"),
    [
        ("le90", -np.pi / 2, np.pi / 2),
        ("le135", -np.pi / 4, 3 * np.pi / 4),
        ("oc", 0, np.pi / 2),
        ("oc_negative", -np.pi / 2, 0),
    ],
)
def test_corners_round_trip_into_the_convention(convention, low, high, dtype, random):
    boxes = random_boxes(random, 400).astype(dtype)
    boxes[:200, 4] = random.integers(-8, 9, 200) * np.pi / 4
    corners = opsc.boxes_to_corners(boxes)[:, random.permutation(4)]
    fitted = opsc.corners_to_boxes(corners, convention)
    np.testing.assert_allclose(opsc.diff_iou_rotated_2d(fitted, boxes), 1, atol=1e-5)
    _, _, w, h, angle = fitted.T
    if convention == "oc":
        assert np.all((angle > low) & (angle <= dtype(high)))
    else:
        assert np.all((angle >= dtype(low)) & (angle < dtype(high)))
        assert convention == "oc_negative" or np.all(w >= h)


@pytest.mark.parametrize("convention", ["le90", "le135", "oc", "oc_negative"])
def test_all_24_orders_of_the_corners_give_one_box(convention, dtype, random):
    corners = random.integers(-4, 5, (2000, 4, 2)).astype(dtype)  # ties are the rule here
    corners[0] = [[504, 216], [494, 217], [490, 176], [498, 174]]
    fitted = opsc.corners_to_boxes(corners[:, list(itertools.permutations(range(4)))], convention)
    assert np.all(fitted == fitted[:, :1])
    moved = opsc.corners_to_boxes(corners + 1000, convention)
    np.testing.assert_array_equal(moved[:, 2:], fitted[:, 0, 2:])


@pytest.mark.parametrize("angle", [0, 0.3, -0.3])
def test_a_square_takes_the_smaller_turn(angle, isa):
    square = [1, 1, 2, 2, angle]
    np.testing.assert_allclose(opsc.corners_to_boxes(opsc.boxes_to_corners(square)), square)


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_corners_to_boxes_is_exact_to_rounding(scale, isa, random):
    boxes = random.uniform([-1, -1, 2, 1, -1.57], [1, 1, 3, 2, 1.57], (5000, 5))
    fitted = opsc.corners_to_boxes(scale * opsc.boxes_to_corners(boxes))
    np.testing.assert_allclose(fitted / [scale, scale, scale, scale, 1], boxes, rtol=0, atol=4e-15)


def test_no_angle_gives_a_smaller_rectangle_than_the_fitted_one(random):
    corners = random.standard_normal((100, 4, 2))
    x, y, w, h, angle = opsc.corners_to_boxes(corners).T[..., None]
    points = corners @ [1, 1j]
    local = (points - x - 1j * y) * np.exp(-1j * angle)
    assert np.all((abs(local.real) <= w / 2 + 1e-12) & (abs(local.imag) <= h / 2 + 1e-12))
    swept = points[..., None] * np.exp(1j * np.linspace(0, np.pi / 2, 2000))
    assert np.all(w * h <= np.ptp(swept.real, axis=1) * np.ptp(swept.imag, axis=1) + 1e-12)


def test_corners_of_a_point_a_line_and_nan():
    fitted = opsc.corners_to_boxes(
        [[[1, 2]] * 4, [[0, 0], [4, 0], [1, 0], [2, 0]], [[0, np.nan]] * 4]
    )
    np.testing.assert_allclose(fitted, [[1, 2, 0, 0, 0], [2, 0, 4, 0, 0], [np.nan] * 5], atol=1e-15)


def _sorted_row(points):
    vertices, mask = np.zeros((1, 1, 24, 2)), np.zeros((1, 1, 24), bool)
    vertices[0, 0, : len(points)] = points
    mask[0, 0, : len(points)] = True
    return opsc.sort_vertices(vertices, mask, mask.sum(2)).ravel().tolist()


def test_sort_vertices_by_hand(isa):
    square = [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    midpoints = [(1, 0), (0, 1), (-1, 0), (0, -1), (1, 0.5)]
    assert _sorted_row(square * 2) == [0, 1, 2, 3, 0, 8, 8, 8, 8]
    assert _sorted_row(square[::-1] * 6) == [3, 2, 1, 0, 3, 3, 3, 3, 3]
    assert _sorted_row(square[:2] * 5) == [10] * 9
    assert set(_sorted_row(square + midpoints)) >= {0, 1, 2, 3}
