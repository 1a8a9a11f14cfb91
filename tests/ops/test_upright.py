"""Suppression of upright boxes, on the input that breaks other libraries."""

import numpy as np
import pytest
from draw import every_kernel
from records.upright import upright_boxes

import opsc
from opsc.testing import _references as references


def test_ties_go_to_the_lower_index():
    boxes = np.tile([[0, 0, 2, 2], [5, 5, 7, 7]], (400, 1))
    assert opsc.nms(boxes, np.ones(800), 0.5).tolist() == [0, 1]
    assert opsc.soft_nms(boxes, np.ones(800))[0].tolist() == [0, 1]


def test_an_iou_equal_to_the_threshold(dtype, isa):
    half, touching = dtype([[[0, 0, 2, 2], [0, 0, 2, 1]], [[0, 0, 2, 2], [2, 0, 4, 2]]])
    assert opsc.nms(half, [2, 1], 0.5).tolist() == [0, 1]
    assert opsc.nms(touching, [2, 1], 0).tolist() == [0, 1]
    assert opsc.nms(touching, [2, 1], 0, offset=1).tolist() == [0]
    assert opsc.soft_nms(half, [2, 1], 0.5)[1].tolist() == [2, 0.5]
    assert opsc.nms_match(half, [2, 1], 0.5).tolist() == [0, 0]


def test_scores_of_zero_or_less_are_scores():
    boxes = [[0, 0, 1, 1], [2, 2, 3, 3], [2, 2, 3, 3], [4, 4, 5, 5]]
    assert opsc.nms(boxes, [-1, -3, 0, -np.inf], 0.5).tolist() == [2, 0, 3]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("count", [20, 300, 9000])  # the sort's digits widen with the count
def test_scores_of_every_sign_and_size_are_ranked(dtype, count, random):
    limits = np.finfo(dtype)
    special = [0, limits.smallest_subnormal, 1, 1 + limits.eps, limits.max, np.inf]
    sizes = np.where(
        random.random(count) < 0.5, random.choice(special, count), random.random(count)
    )
    scores = (sizes * random.choice([-1, 1], count)).astype(dtype)
    apart = np.arange(count)[:, None] + [0, 0, 1, 1]
    expected = sorted(range(count), key=lambda i: -float(scores[i]))
    assert opsc.nms(apart, scores, 0.5).tolist() == expected


@pytest.mark.parametrize("min_score", [-1, 0, 0.4, 2])
def test_naive_soft_nms_drops_zeros_only_below_the_least_score(min_score, dtype, random):
    boxes, scores = upright_boxes(random, 400, 30), random.uniform(-0.2, 1, 400).astype(dtype)
    options = {"min_score": min_score, "method": "naive", "labels": random.integers(0, 2, 400)}
    kept, left = opsc.soft_nms(boxes, scores, **options)
    expected = references.soft_nms(boxes, scores, **options)
    np.testing.assert_array_equal(kept, expected[0])
    np.testing.assert_array_equal(left, expected[1])


def test_float16_areas_do_not_overflow():
    boxes = np.float16([[0, 0, 400, 400], [0, 0, 400, 380], [0, 0, 400, 100]])
    assert opsc.nms(boxes, np.float16([3, 2, 1]), 0.5).tolist() == [0, 2]
    np.testing.assert_array_equal(
        opsc.bbox_overlaps(boxes[:1], boxes), np.float16([[1, 0.95, 0.25]])
    )


@pytest.mark.parametrize("shift", [-1000, 0, 2**23])
def test_labels_are_compared_wherever_the_boxes_are(shift):
    boxes = np.float32([[0, 0, 4, 4], [0, 0, 4, 4], [0, 0, 4, 3], [-9, -9, -5, -5]]) + shift
    labels = [0, 2**40, 2**40, 1]
    assert opsc.nms(boxes, [4, 3, 2, 1], 0.5, labels).tolist() == [0, 1, 3]
    kept, scores = opsc.soft_nms(boxes, [4, 3, 2, 1], labels=labels)
    assert (kept.tolist(), scores.tolist()) == ([0, 1, 3, 2], [4, 3, 1, 0.5])


@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_soft_nms_of_over_10000_boxes_equals_that_of_each_label(method, random):
    boxes, scores = upright_boxes(random, 12_000, 100), random.random(12_000)
    labels = random.integers(0, 3, 12_000)
    kept, decayed = opsc.soft_nms(boxes, scores, method=method, labels=labels)
    assert (np.diff(decayed) <= 0).all() and (decayed < scores[kept]).mean() > 0.3
    for label in range(3):
        own = np.flatnonzero(labels == label)
        alone = opsc.soft_nms(boxes[own], scores[own], method=method)
        np.testing.assert_array_equal(kept[labels[kept] == label], own[alone[0]])
        np.testing.assert_array_equal(decayed[labels[kept] == label], alone[1])


@pytest.mark.parametrize("threshold", [0, 0.3, 0.7])
@pytest.mark.parametrize("outlier", [0, 1e30, np.inf, np.nan])
def test_many_waves_on_boxes_of_every_size(threshold, outlier, random):
    """An outlier blunts the sieve, so that the tree takes over."""
    centres, sides = random.uniform(0, 200, (2, 1500, 2))
    sides = 2 ** (sides / 100 + random.uniform(-1, 4, (1500, 1)))
    boxes = np.hstack([centres - sides, centres + sides]).astype(np.float32)
    boxes[::100, 2] += outlier
    boxes[::100, 3] += outlier
    scores = random.random(1500)
    with np.errstate(all="ignore"):
        expected = references.nms(boxes.astype(np.float64), scores, threshold)
    for dtype in every_kernel():
        np.testing.assert_array_equal(opsc.nms(boxes.astype(dtype), scores, threshold), expected)


@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_boxes_without_area_overlap_nothing(mode, dtype, isa):
    boxes = dtype([[1, 1, 1, 1], [0, 1, 2, 1], [2, 2, 0, 0], [2, 0, 0, 2], [0, 0, 2, 2]])
    expected = np.zeros((5, 5))
    expected[4, 4] = 1
    np.testing.assert_array_equal(opsc.bbox_overlaps(boxes, boxes, mode), expected)
    np.testing.assert_array_equal(opsc.bbox_overlaps(boxes, boxes, mode, True), expected[4])
    for bad in (np.nan, np.inf, -np.inf):
        assert np.isnan(opsc.bbox_overlaps(np.where(np.eye(4), bad, boxes[:4]), boxes, mode)).all()


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**-520, 2.0**520, 2.0**1022])
def test_areas_beyond_the_range_of_a_double(scale, isa):
    boxes = scale * np.array([[-2, -2, 2, 2], [-2, -2, 2, 0], [2, 2, 3, 3]])
    assert opsc.bbox_overlaps(boxes[1:2], boxes).tolist() == [[0.5, 1, 0]]
    assert opsc.bbox_overlaps(boxes[1:2], boxes, "iof").tolist() == [[1, 1, 0]]
    assert opsc.nms(boxes / 2, [3, 2, 1], 0.4).tolist() == [0, 2]


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.9])
def test_boxes_from_a_diverged_network(threshold, dtype, random):
    """Their sizes fall into classes, each with its own tree."""
    centres, sides = random.uniform(0, 3, (6000, 2)), 10 * np.exp(random.uniform(-8, 8, (6000, 2)))
    sides[::2] = sides[1::2] * random.uniform(0.9, 1.1, (3000, 2))
    centres[::2] = centres[1::2]
    boxes = dtype(np.hstack([centres - sides / 2, centres + sides / 2]))
    iou, scores = opsc.bbox_overlaps(*[boxes.astype(np.float64)] * 2), -np.arange(6000.0)
    alive, left = np.ones(6000, bool), 1 + scores / 6000
    for i in range(6000):
        alive[i + 1 :] &= ~alive[i] | (iou[i, i + 1 :] <= threshold)
    assert opsc.nms(boxes, scores, threshold).tolist() == np.flatnonzero(alive).tolist()
    keep, decayed = opsc.soft_nms(boxes, left, threshold, min_score=0.01)
    for best, score in zip(keep, decayed):
        assert best == left.argmax() and score == pytest.approx(left[best])
        left *= np.where(iou[best] >= threshold, 1 - iou[best], 1)
        left[best] = 0
    assert left.max() < 0.01


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("crowd", [5, 200])
def test_scores_that_differ_in_their_last_bits_are_ranked(dtype, crowd, random):
    levels = 10.0 ** random.integers(-30, 30, 1000 // crowd).repeat(crowd)
    scores = random.permutation(levels * (1 + np.finfo(dtype).eps * random.integers(0, 40, 1000)))
    apart = np.arange(1000)[:, None] + [0, 0, 1, 1]
    expected = np.argsort(-scores.astype(dtype), kind="stable")
    np.testing.assert_array_equal(opsc.nms(apart, scores.astype(dtype), 0.5), expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_a_nan_of_either_sign_among_the_scores_is_refused(dtype, nan):
    with pytest.raises(ValueError, match="NaN"):
        opsc.nms(np.ones((4, 4)), np.array([np.inf, nan, -np.inf, 1], dtype), 0.5)


@pytest.mark.parametrize("count", [64, 257, 1024, 1025])
@pytest.mark.parametrize("objects", [1, 96, 97, 256, 257, 1025])
def test_suppression_around_the_sizes_of_its_waves(count, objects, isa, random):
    """An object's boxes are equal, so the first leads. They come in turns, or object by object."""
    for own in (np.arange(count) % objects, np.sort(random.integers(0, objects, count))):
        boxes = np.float32(own[:, None] * [2, 0, 2, 0] + [0, 0, 1, 1])
        _, first, inverse = np.unique(own, return_index=True, return_inverse=True)
        np.testing.assert_array_equal(opsc.nms(boxes, -np.arange(count), 0.5), first)
        np.testing.assert_array_equal(opsc.nms_match(boxes, -np.arange(count), 0.5), first[inverse])
