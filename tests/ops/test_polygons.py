"""Polygons on the input where clipping goes wrong: grids, needles and map coordinates."""

import itertools

import numpy as np
import pytest
from draw import random_boxes
from numpy.testing import assert_allclose, assert_array_equal

import opsc
from opsc.testing import _references as references


def _needles(random):
    boxes = random_boxes(random, 300)
    boxes[:, 2:4] = [1000, 0.01]
    nearly = boxes + random.standard_normal((300, 5)) * [0.003, 0.003, 1, 0, 1e-6]
    return opsc.boxes_to_corners([boxes, nearly])


def _sliding(random):
    """Collinear edges, from identical to touching."""
    quads = opsc.boxes_to_corners(random_boxes(random, 300))
    return quads, quads + random.choice([0, 0.5, 1], (300, 1, 1)) * (quads[:, :1] - quads[:, 1:2])


PAIRS = {
    "grid": lambda random: random.integers(0, 4, (2, 1500, 4, 2)),
    "map": lambda random: random.integers(0, 9, (2, 300, 4, 2)) / 2 + [5e5, 5e6],
    "needles": _needles,
    "sliding": _sliding,
    "nearly upright": lambda random: (
        random.integers(0, 3, (2, 300, 4, 2)) + 1e-7 * random.standard_normal((2, 300, 4, 2))
    ),
    "nearly upright in float64": lambda random: (
        random.integers(0, 2, (2, 300, 4, 2)) * 1e-13 + [[0, 0], [1, 0], [1, 1], [0, 1]]
    ),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_overlaps_equal_exact_clipping(kind, dtype, random):
    first, second = np.asarray(PAIRS[kind](random), dtype)
    expected = references.box_iou_quadri(first, second, aligned=True)
    sets, quads = np.hstack([first, second[::-1, :2]])[:300], second[:300]
    expected_giou = references.convex_giou(sets, quads, slopes=False)[0]
    tolerance = 1e-6 if dtype == np.float32 else 1e-9
    for isa in opsc._runtime.INSTRUCTION_SETS:
        opsc._runtime.select_isa(isa)
        for a, b in [(first, second), (second[:, ::-1], first)]:
            found = opsc.box_iou_quadri(a, b, aligned=True)
            assert_allclose(found, expected, rtol=0, atol=tolerance)
            assert not found[expected == 0].any()
        giou, gradient = opsc.convex_giou(sets, quads)
        assert_allclose(giou, expected_giou, rtol=0, atol=tolerance)
        assert np.isfinite(gradient).all()
    assert_allclose(
        opsc.convex_iou(sets[:20], quads[:20]),
        references.convex_iou(sets[:20], quads[:20]),
        rtol=0,
        atol=tolerance,
    )


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_the_scale_does_not_matter(scale, random):
    sets, quads = random.standard_normal((50, 9, 2)), random.standard_normal((50, 4, 2))
    assert_allclose(
        opsc.box_iou_quadri(scale * quads, scale * quads),
        opsc.box_iou_quadri(quads, quads),
        atol=1e-14,
    )
    assert_allclose(
        opsc.convex_iou(scale * sets, scale * quads), opsc.convex_iou(sets, quads), atol=1e-14
    )
    assert_allclose(
        opsc.convex_giou(scale * sets, scale * quads)[0],
        opsc.convex_giou(sets, quads)[0],
        atol=1e-14,
    )
    assert_allclose(
        opsc.min_area_polygons(scale * sets) / scale, opsc.min_area_polygons(sets), atol=1e-14
    )


def test_the_parallelogram_that_mmcv_gets_wrong():
    squares = [[x, 7, x + 2, 7, x + 2, 9, x, 9] for x in (13, 1)]
    assert_allclose(opsc.box_iou_quadri([[0, 0, 10, 0, 20, 10, 10, 10]], squares), [[0.04, 0]])


def test_every_order_of_a_convex_ones_corners_is_the_same_shape():
    quads = np.array(list(itertools.permutations([[0, 0], [4, 1], [5, 3], [1, 4]])))
    assert_allclose(opsc.box_iou_quadri(quads, quads), np.ones((24, 24)))
    points = [[2, 0.5], [5, 3], [2, 3], [3, 1], [-1, 1], [0, 4]]
    assert_array_equal(opsc.points_in_polygons(points, quads).T, [[1, 1, 1, 1, 0, 0]] * 24)


def test_equal_shapes_have_no_gradient():
    quad = [[[0, 0], [4, 1], [5, 3], [1, 4]]]
    giou, gradient = opsc.convex_giou([[*quad[0], [2, 2], [0, 0]]], quad)
    assert_allclose(giou, 1)
    assert_allclose(gradient, 0, atol=1e-15)
    assert [part.tolist() for part in opsc.convex_giou([[1, 1]], [[2, 2] * 4])] == [[-1], [[0, 0]]]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 9, 40])
@pytest.mark.parametrize("kind", ["grid", "nearly collinear"])
def test_least_rectangles_hold_every_point_in_any_order(kind, count, isa, random):
    sets = random.integers(-4, 5, (200, count, 2)).astype(float)
    if kind != "grid":
        sets = sets[..., :1] * [1, 0.3] + 1e-9 * random.standard_normal(sets.shape)
    corners = opsc.min_area_polygons(sets)
    assert_array_equal(opsc.min_area_polygons(sets[:, random.permutation(count)]), corners)
    x, y, w, h, angle = opsc.corners_to_boxes(sets).T[..., None]
    local = (sets @ [1, 1j] - x - 1j * y) * np.exp(-1j * angle)
    assert np.all((abs(local.real) <= w / 2 + 1e-13) & (abs(local.imag) <= h / 2 + 1e-13))

    def areas(corners):
        return np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2).prod(1)

    assert_allclose(areas(corners), (w * h).ravel(), atol=1e-12)
    assert_allclose(areas(corners[:8]), areas(references.min_area_polygons(sets[:8])), atol=1e-12)


def test_an_enormous_rotated_roi_is_quick_and_counts_the_zeros_outside():
    rois = [[0, 0, 0, 1e6, 1e6, 0], [0, 0, 0, 1e30, 1e30, 0.3], [0, 1e300, 0, 1e300, 9, 1]]
    output = opsc.roi_align_rotated(np.ones((1, 1, 6, 8)), rois, 1, aligned=False).ravel()
    assert_allclose(output, [7 * 9 / 1e12, 0, 0], atol=1e-50)


def test_dense_rotated_samples_equal_upright_ones(random):
    input, corners = random.standard_normal((1, 3, 9, 12)), np.array([[0, -30.3, 1.2, 7.4, 40.6]])
    rotated = np.hstack(
        [[[0]], (corners[:, 1:3] + corners[:, 3:]) / 2, corners[:, 3:] - corners[:, 1:3], [[0]]]
    )
    assert_allclose(
        opsc.roi_align_rotated(input, rotated, 3), opsc.roi_align(input, corners, 3), atol=1e-14
    )


def test_shapes_on_one_line_up_to_rounding_have_no_area(isa, random):
    x = random.integers(0, 100, (2, 500, 4)) / 10
    first, second = np.stack([x, 3 * x + 1], -1)
    assert not opsc.box_iou_quadri(first, second, aligned=True).any()
    assert not opsc.convex_iou(first, second[:9]).any()
    giou, slopes = opsc.convex_giou(first, second)
    assert (giou == -1).all() and not slopes.any()


@pytest.mark.parametrize("flatness", [1, 0.3, 1e-6])
def test_least_rectangles_of_large_hulls(flatness, dtype, isa, random):
    """Sets of unlike hulls share a vector, and some corners differ only in their last bits."""
    sets = []
    for corners in (400, 3, 150, 400, 7):
        turns = random.choice(random.uniform(0, 2 * np.pi, corners), 900)
        turns += random.normal(0, 1e-15, 900)
        outline = (np.cos(turns) + 1j * flatness * np.sin(turns)) * np.exp(1j * random.normal())
        sets.append(np.stack([outline.real, outline.imag], 1).astype(dtype))
    for points, rectangle in zip(sets, opsc.min_area_polygons(sets).reshape(-1, 4, 2)):
        np.testing.assert_array_equal(opsc.min_area_polygons([points]).reshape(4, 2), rectangle)
        around = np.unique(points.astype(np.float64) @ [1, 1j])
        around = around[np.angle(around - around.mean()).argsort()]
        edges = np.concatenate([np.roll(around, step) - around for step in (1, 2, 3, 5)])
        turned = around * (np.conj(edges[edges != 0]) / abs(edges[edges != 0]))[:, None]
        least = (np.ptp(turned.real, axis=1) * np.ptp(turned.imag, axis=1)).min()
        sides = np.linalg.norm(np.diff(rectangle[:3].astype(np.float64), axis=0), axis=1)
        assert sides.prod() == pytest.approx(
            least, rel=1e-3 * (flatness < 0.1), abs=40 * float(np.finfo(dtype).eps)
        )


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.5, 0.6])
@pytest.mark.parametrize("kind", ["rotated", "convex", "dented"])
def test_suppression_of_very_unlike_sizes(kind, threshold, dtype, random):
    """Such shapes are found by their centroids. Each has rivals near the limit of that search."""
    count, copies = 500, 8
    sides = np.exp(random.uniform(-8, 8, (count, 1)) + random.uniform(-3, 3, (count, 2)))
    sides, turn = sides.repeat(copies, 0), random.uniform(-3, 3, count).repeat(copies)
    slide = sides * random.uniform(-0.5, 0.5, sides.shape) * random.integers(0, 2, sides.shape)
    centres = (slide @ [1, 1j]) * np.exp(1j * turn)
    sides *= np.exp(random.normal(0, 0.4, sides.shape))
    shapes = dtype(np.column_stack([centres.real, centres.imag, sides, turn]))
    suppress, overlaps = opsc.nms_rotated, opsc.box_iou_rotated
    if kind != "rotated":
        shapes, suppress, overlaps = (
            opsc.boxes_to_corners(shapes),
            opsc.nms_quadri,
            opsc.box_iou_quadri,
        )
        towards = shapes[:, 1 if kind == "convex" else 2]
        shapes[:, 0] += random.uniform(0, 0.95, (len(shapes), 1)) * (towards - shapes[:, 0])
    shapes = shapes[random.permutation(len(shapes))]
    iou, alive = overlaps(*[shapes.astype(np.float64)] * 2), np.ones(len(shapes), bool)
    for i in range(len(shapes)):
        alive[i + 1 :] &= ~alive[i] | (iou[i, i + 1 :] <= threshold)
    kept = suppress(shapes, -np.arange(len(shapes)), threshold)
    assert kept.tolist() == np.flatnonzero(alive).tolist()
