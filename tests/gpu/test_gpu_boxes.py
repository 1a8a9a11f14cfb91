"""Overlaps and suppression at the sizes that reach their tiles, sorts and waits."""

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from draw import AWKWARD_FIELDS, random_boxes
from on_gpu import SUPPRESSIONS, agree, cupy, down, every_device, up
from records.upright import upright_boxes

import opsc


def boxes_for(name, random, count, spread):
    if name in ("nms", "bbox_overlaps"):
        return upright_boxes(random, count, spread)
    return random_boxes(random, count, 5 if "rotated" in name else 7, spread)


def spoiled(random, array, share=0.02):
    np.putmask(
        array, random.random(array.shape) < share, random.choice(AWKWARD_FIELDS, array.shape)
    )
    return array


def keeps_the_same(name, *arguments, device=0, **options):
    function = getattr(opsc, name)
    found = function(*[up(argument, device) for argument in arguments], **options)
    assert_same_bits(down([found], device), [function(*arguments, **options)])
    return found.size


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bbox_overlaps", {"mode": "iof", "offset": 1}),
        ("box_iou_rotated", {"clockwise": False}),
        ("boxes_iou3d", {"z_origin": "bottom"}),
        ("boxes_overlap_bev", {}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("rows", "columns", "spread"), [(900, 131, 40), (66, 260, 2), (1, 1, 1)])
def test_all_pairs(name, options, rows, columns, spread, dtype, random):
    sets = [
        spoiled(random, boxes_for(name, random, n, spread)).astype(dtype) for n in (rows, columns)
    ]
    function = getattr(opsc, name)
    found, expected = down([function(*map(up, sets), **options)]), [function(*sets, **options)]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("others", [3, 40, 300, 1100])
def test_overlaps_gradient_in_teams_of_each_size(others, dtype, random):
    agree(
        opsc.bbox_overlaps, [upright_boxes(random, n).round().astype(dtype) for n in (11, others)]
    )


@pytest.mark.parametrize("name", SUPPRESSIONS)
@pytest.mark.parametrize(
    ("count", "spread", "classes"), [(700, 20, 0), (4500, 60, 3), (17_000, 30, 0)], ids=str
)
def test_suppression_when_counted_merged_and_sorted(name, count, spread, classes, dtype, random):
    boxes = spoiled(random, boxes_for(name, random, count, spread), 0.001).astype(dtype)
    scores = random.standard_normal(count).round(3).astype(dtype)
    labels = random.integers(classes, size=count) if classes else None
    assert 30 < keeps_the_same(name, boxes, scores, 0.2, labels) < count - 30


def chain(count):
    """Each box decides the next."""
    left = np.arange(count, dtype=np.float32)[:, None]
    return left * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 2, 1]), -left[:, 0]


@every_device
def test_blocks_that_wait_for_each_other_always_end_with_the_cpus_result(device, random):
    """The emulator interleaves them in another order each time."""
    for _ in range(20):
        boxes, scores = chain(random.integers(200, 900))
        assert keeps_the_same("nms", boxes, scores, 0.3, device=device) == (len(boxes) + 1) // 2
        keeps_the_same("nms", boxes, scores + 40 * random.random(len(boxes)), 0.3, device=device)


def test_boxes_that_all_survive_or_all_coincide(random):
    boxes, scores = chain(9000)
    assert keeps_the_same("nms", boxes, random.permutation(scores), 0.9) == 9000
    assert keeps_the_same("nms", np.tile(boxes[:1], (9000, 1)), 0 * scores, 0.9) == 1


@pytest.mark.parametrize("count", [90, 4200])
@pytest.mark.parametrize("kind", ["?", "i1", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_scores_and_labels_of_any_dtype(kind, count, random):
    dtype = np.dtype(kind)
    if dtype.kind == "f":
        values = np.array(
            [0, -0.0, 1, np.nextafter(dtype.type(1), dtype.type(2)), -np.inf, np.inf], dtype
        )
    else:
        low, high = (0, 1) if kind == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = np.array([low, low + 1, 0, high - 1, high], dtype)
    scores, labels = random.choice(values, (2, count))
    if dtype.kind == "f":
        labels[::7] = np.nan  # which equals no label
    keeps_the_same("nms", upright_boxes(random, count), scores, 0.1, labels)


def test_a_nan_among_many_scores(random, dtype):
    scores = random.random(5000).astype(dtype)
    scores[4321] = -np.nan
    with pytest.raises(ValueError, match="scores must not hold NaN"):
        opsc.nms(up(upright_boxes(random, 5000)), up(scores), 0.5)


def test_suppression_says_that_a_graph_cannot_capture_it():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        boxes, scores = map(up, chain(5))
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="a graph cannot capture"):
            opsc.nms(boxes, scores, 0.3)
        stream.end_capture()
        assert_matches(down([opsc.nms(boxes, scores, 0.3)]), [np.array([0, 2, 4])], None)
