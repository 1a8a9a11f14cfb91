"""The geometry core against exact clipping, on the kinds of pair that break other libraries."""

import json
from pathlib import Path

import numpy as np
import pytest
from clipping import one_sided_slopes
from draw import random_boxes

import opsc
from opsc.testing import _references as references

TOLERANCE = {np.float32: 1e-6, np.float64: 1e-11}
KNOWN = json.loads(Path(__file__).with_name("rotated_iou_cases.json").read_text())


def _slid(box, along, across):
    x, y, w, h, angle = box.T
    shift = (along * w + 1j * across * h) * np.exp(1j * angle)
    return np.stack([x + shift.real, y + shift.imag, w, h, angle], 1)


def _one_ulp(box, random):
    return np.nextafter(
        box, box + random.integers(-1, 2, box.shape).astype(box.dtype) * (abs(box) + 1)
    )


KINDS = {
    "identical": lambda box, random: box,
    "half turn": lambda box, random: box + np.array([0, 0, 0, 0, np.pi]),
    "sides swapped": lambda box, random: box[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2],
    "one ulp": _one_ulp,
    "only w differs": lambda box, random: box * [1, 1, 0.7, 1, 1],
    "slid along": lambda box, random: _slid(box, random.uniform(-1, 1, len(box)), 0),
    "touching edge": lambda box, random: _slid(box, random.uniform(-1, 1, len(box)), 1),
    "touching corner": lambda box, random: _slid(box, 1, -1),
    "nested in a corner": lambda box, random: _slid(box, 0.25, 0.25) * [1, 1, 0.5, 0.5, 1],
    "slightly turned": lambda box, random: (
        box + np.outer(10.0 ** random.uniform(-16, -2, len(box)), [0, 0, 0, 0, 1])
    ),
    "crossing": lambda box, random: (
        _slid(box, 0.2, 0.1) + np.outer(random.uniform(-4, 4, len(box)), [0, 0, 0, 0, 1])
    ),
}


def hard_pairs(kind, dtype, random, count=80):
    """Sides from 1e-9 to 1e9 in ratios up to 1e4, at map coordinates and huge angles too."""
    short = 10.0 ** random.uniform(-9, 5, count)
    sides = random.permuted(
        short[:, None] * 10.0 ** (random.uniform(0, 4, (count, 1)) * [0, 1]), axis=1
    )
    centres = (
        random.uniform(-1, 1, (count, 2)) * short[:, None] * random.choice([0, 10, 4e6], (count, 1))
    )
    angles = random.uniform(-4, 4, count) * random.choice([0, 1, 1, 1, 2e5, 1e15], count)
    angles[::7] = random.integers(-4, 5, len(angles[::7])) * np.pi / 4
    first = np.column_stack([centres, sides, angles]).astype(dtype)
    return first, KINDS[kind](first, random).astype(dtype)


def with_height(box, z, dz):
    return np.column_stack([box[:, :2], z * box[:, 2], box[:, 2:4], dz * box[:, 2], box[:, 4]])


@pytest.mark.parametrize("pair", KNOWN, ids=lambda pair: pair["kind"])
def test_known_pairs(pair, dtype, isa):
    first, second = np.array([[pair["box1"]], [pair["box2"]]], dtype)
    aligned, pairwise = opsc.diff_iou_rotated_2d, opsc.box_iou_rotated
    if first.size == 7:
        aligned, pairwise = opsc.diff_iou_rotated_3d, opsc.boxes_iou3d
    for function in (aligned, pairwise):
        for boxes in [(first, second), (second, first)]:
            assert abs(function(*boxes).item() - pair["iou"]) <= TOLERANCE[dtype]
    assert references.rotated_iou_loss(first, second, "iou") == pytest.approx(
        pair["iou"], abs=1e-15
    )


@pytest.mark.parametrize("kind", KINDS)
def test_hard_pairs(kind, dtype, isa, random):
    flat = hard_pairs(kind, dtype, random)
    solid = with_height(flat[0], 0, 1), with_height(flat[1], 0.25, 0.5)
    for boxes, aligned, pairwise in [
        (flat, opsc.diff_iou_rotated_2d, opsc.box_iou_rotated),
        (solid, opsc.diff_iou_rotated_3d, opsc.boxes_iou3d),
    ]:
        iou, pullback = opsc.vjp(aligned, *boxes)
        exact = references.rotated_iou_loss(*boxes, "iou")
        np.testing.assert_allclose(iou, exact, rtol=0, atol=TOLERANCE[dtype])
        assert iou.min() >= 0 and iou.max() <= 1
        assert np.isfinite(pullback(np.ones_like(iou))).all()
        np.testing.assert_allclose(
            pairwise(*boxes).diagonal(), exact, rtol=0, atol=TOLERANCE[dtype]
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", ["giou", "diou"])
def test_losses_on_hard_pairs(kind, mode, dtype, isa, random):
    boxes = hard_pairs(kind, dtype, random, 40)
    exact = references.rotated_iou_loss(*boxes, mode)
    np.testing.assert_allclose(
        opsc.rotated_iou_loss(*boxes, mode), exact, rtol=0, atol=TOLERANCE[dtype]
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", ["linear", "giou", "diou"])
def test_gradient_at_a_kink_lies_between_the_one_sided_ones(kind, mode, isa, random):
    first = random_boxes(random, 8)
    first[:4] = (4 * first[:4] * [1, 1, 1, 1, 0]).round() / 4  # ties that are exact
    second = KINDS[kind](first, random)
    gradients = np.hstack(opsc.rotated_iou_loss_backward(np.ones(8), first, second, mode))
    for box1, box2, gradient in zip(first, second, gradients):
        # One step finds the slope at the given numbers, and one steps over their rounding.
        slopes = np.hstack([one_sided_slopes(box1, box2, mode, step) for step in ("1e-25", "1e-9")])
        assert np.all(gradient >= slopes.min(1) - 1e-5), (box1, box2)
        assert np.all(gradient <= slopes.max(1) + 1e-5), (box1, box2)


@pytest.mark.parametrize("mode", ["giou", "diou"])
@pytest.mark.parametrize("fields", [5, 7])
@pytest.mark.parametrize("unit", [0.5, 0.1])
def test_upright_boxes_get_the_mean_of_the_one_sided_slopes(mode, fields, unit, dtype, isa, random):
    """On a coarse grid most pairs have flush or touching edges, and kinks in both terms."""
    axes, shape = fields // 2, (2, 40)
    centres, sides = random.integers(-2, 3, (*shape, axes)), random.integers(1, 5, (*shape, axes))
    angles = random.integers(-4, 5, (*shape, 1)) * np.pi / 2
    boxes = np.concatenate([unit * centres, 2 * unit * sides, angles], -1)
    if fields == 5:
        boxes[:, 0] = [[-0.5, 0, 4, 4, np.pi / 2], [1, -0.5, 1, 3, np.pi]]
    gradients = np.hstack(opsc.rotated_iou_loss_backward(np.ones(40), *boxes.astype(dtype), mode))
    expected = [np.mean(one_sided_slopes(*pair, mode, "1e-8"), 1) for pair in zip(*boxes)]
    np.testing.assert_allclose(gradients, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    "box", [[1, 2, 0, 0, 0], [0.3, 0.7, -1, -1, 0], [0, 0, 0, 0, 0], [1, 2, 3, 0, 0.4]]
)
def test_giou_of_two_boxes_without_area_is_two_and_flat(box, dtype, isa):
    flat = np.array([[box], [[0, 0, 0, 0, 0]]], dtype)
    for boxes in (flat, flat[::-1], np.insert(flat, [2, 4], 1, axis=2)):
        loss, pullback = opsc.vjp(opsc.rotated_iou_loss, *boxes, "giou")
        assert loss == 2 and not np.any(pullback(loss))


@pytest.mark.parametrize("mode", ["linear", "giou", "diou"])
@pytest.mark.parametrize("fields", [5, 7])
def test_an_untrained_networks_boxes_give_sane_gradients(mode, fields, dtype, isa, random):
    """Half of the sides are negative. No slope can be much above 1 over the shortest length."""
    boxes = random.standard_normal((2, 50_000, fields)).astype(dtype)
    gradients = np.hstack(opsc.rotated_iou_loss_backward(np.ones(50_000), *boxes, mode))
    shortest = np.abs(boxes[..., fields // 2 : -1]).min((0, 2))
    assert np.all(np.abs(gradients).max(1) * np.minimum(shortest, 1) < 10)
    expected = references.rotated_iou_loss_backward(np.ones(40), *boxes[:, :40], mode)
    np.testing.assert_allclose(gradients[:40], np.hstack(expected), rtol=1e-5, atol=1e-7)


def test_giou_of_specks_far_apart(dtype, isa, random):
    boxes = (random_boxes(random, (2, 200)) * [1, 1, 1e-18, 1e-18, 1]).astype(dtype)
    loss, pullback = opsc.vjp(opsc.rotated_iou_loss, *boxes, "giou")
    assert np.all(loss == 2) and np.abs(pullback(loss)).max() < 100


def test_identical_boxes_give_exactly_one_and_no_gradient(dtype, isa, random):
    flat = hard_pairs("identical", dtype, random, 1000)[0]
    for function, box in [
        (opsc.diff_iou_rotated_2d, flat),
        (opsc.diff_iou_rotated_3d, with_height(flat, 3, 0.7)),
    ]:
        iou, pullback = opsc.vjp(function, box, box)
        np.testing.assert_array_equal(iou, 1)
        np.testing.assert_array_equal(pullback(iou), 0)


@pytest.mark.parametrize("mode", ["linear", "log", "square", "giou", "diou"])
def test_identical_boxes_are_a_minimum_of_every_loss(mode, isa, random):
    box = random_boxes(random, 50, 7)
    loss, pullback = opsc.vjp(opsc.rotated_iou_loss, box, box, mode)
    np.testing.assert_allclose(loss, 0, atol=1e-14)
    np.testing.assert_allclose(pullback(np.ones(50)), 0, atol=1e-14)


def test_disjoint_and_flat_boxes_give_exactly_zero(dtype, isa, random):
    first = random_boxes(random, 500)
    apart = _slid(first, random.uniform(-1, 1, 500), 1.001)
    for second in (
        apart,
        first * [1, 1, 0, 1, 1],
        first * [1, 1, -1, -1, 1],
        first * [1, 1, 1, -1, 1],
    ):
        for boxes in [(first, second), (second, first)]:
            iou, pullback = opsc.vjp(opsc.diff_iou_rotated_2d, *np.array(boxes, dtype))
            np.testing.assert_array_equal(iou, 0)
            np.testing.assert_array_equal(pullback(np.ones(500)), 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_field_spoils_its_pair_alone(bad, dtype, isa, random):
    boxes = random_boxes(random, (2, 9), 7).astype(dtype)
    clean = opsc.diff_iou_rotated_3d(*boxes)
    for which, field in np.ndindex(2, 7):
        spoiled = boxes.copy()
        spoiled[which, 4, field] = bad
        iou, pullback = opsc.vjp(opsc.diff_iou_rotated_3d, *spoiled)
        np.testing.assert_array_equal(iou, np.where(np.arange(9) == 4, np.nan, clean))
        assert np.flatnonzero(np.isnan(pullback(np.ones(9))).any((0, 2))).tolist() == [4]
        assert np.isnan(opsc.boxes_iou3d(*spoiled)).sum() == 9


@pytest.mark.parametrize("mode", ["linear", "log", "square", "giou", "diou"])
@pytest.mark.parametrize("fields", [5, 7])
def test_any_finite_input_gives_finite_results(mode, fields, dtype, isa, random):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        np.sqrt(info.tiny),
        1,
        1,
        3,
        np.sqrt(info.max),
        info.max,
    ]
    boxes = random.choice(sizes, (2, 20000, fields)) * random.choice(
        [1, 1, 1, -1], (2, 20000, fields)
    )
    boxes[1, ::3] = boxes[0, ::3]
    loss, pullback = opsc.vjp(opsc.rotated_iou_loss, *boxes.astype(dtype), mode)
    assert loss.min() >= 0 and loss.max() <= (14 if mode == "log" else 2)
    assert np.isfinite(pullback(np.ones_like(loss))).all()


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_areas_beyond_the_range_of_float64(scale, isa, random):
    boxes = random_boxes(random, (2, 30))
    scaled = opsc.diff_iou_rotated_2d(*boxes * [scale, scale, scale, scale, 1])
    np.testing.assert_allclose(scaled, opsc.diff_iou_rotated_2d(*boxes), atol=1e-13)


def test_pairwise_rows_longer_than_one_task(dtype, isa, random):
    few, many = (random_boxes(random, count, spread=20).astype(dtype) for count in (3, 2500))
    expected = opsc.diff_iou_rotated_2d(few[:, None], many)
    np.testing.assert_array_equal(opsc.box_iou_rotated(few, many), expected)


def test_an_empty_list_of_predictions_takes_the_targets_fields():
    loss, pullback = opsc.vjp(opsc.rotated_iou_loss, [], np.zeros((0, 7)))
    assert [part.shape for part in (loss, *pullback(1.0))] == [(0,), (0,), (0, 7)]
