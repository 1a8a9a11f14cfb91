"""RoI pooling, on the input that breaks other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opsc
from opsc.testing import _references as references

RAMP = np.add.outer(10.0 * np.arange(6), np.arange(8))[None, None]  # 10 y + x


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_awkward_rois(mode, dtype, isa):
    rois = [
        [0, np.nan, 1, 3, 3],
        [0, 2, 2, 2, 2],
        [0, 3.5, 2.5, 3.5001, 2.5001],
        [0, -1e30, -1e30, 1e30, 1e30],
    ]
    output, pullback = opsc.vjp(opsc.roi_align, dtype(RAMP), rois, 1, pool_mode=mode)
    assert np.isnan(output[0]) and output[1] == 0 and np.isfinite(output[3])
    assert_allclose(output[2], 23, atol=1e-3)
    assert pullback(1.0)[0].shape == RAMP.shape


def test_an_enormous_roi_counts_the_zeros_outside_without_visiting_them():
    """Its 10^12 samples fall on half pixels, and 7 by 9 of them are within a pixel of the image."""
    output = opsc.roi_align(np.ones((1, 1, 6, 8)), [[0, -5e5, -5e5, 5e5, 5e5]], 1, aligned=False)
    assert_allclose(output, 7 * 9 / 1e12)


def test_precise_pooling_of_a_thin_roi():
    assert_allclose(opsc.prroi_pool(RAMP + 100, [[0, 0.3, 1, 0.3 + 6e-17, 2]], 1), 115.3)
    slopes = opsc.prroi_pool_backward(1.0, RAMP + 100, [[0, 0.3, 1, 0.3 + 1e-8, 2]], 1)[1]
    assert_allclose(slopes, [[0, 0.5, 5, 0.5, 5]], atol=1e-4)


@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 2, -2])
@pytest.mark.parametrize("sampling_ratio", [0, 50])
def test_a_rotated_roi_far_larger_than_a_long_image(angle, sampling_ratio, random):
    arguments = random.random((1, 1, 2, 30)), np.array([[0, 9.2, 3.1, 70, 60, angle]]), 1
    expected = references.roi_align_rotated(*arguments, sampling_ratio=sampling_ratio)
    assert expected.any()
    assert_allclose(opsc.roi_align_rotated(*arguments, sampling_ratio=sampling_ratio), expected)


@pytest.mark.parametrize(
    ("quarters", "expected"),
    [
        (-2, [2, 3, 0, 1]),
        (-1, [1, 2, 3, 0]),
        (0, [0, 1, 2, 3]),
        (1, [3, 0, 1, 2]),
        (2, [2, 3, 0, 1]),
    ],
)
def test_orientations_at_the_ends_of_the_usual_ranges(quarters, expected, dtype):
    features = np.broadcast_to(np.arange(4, dtype=dtype)[:, None, None], (1, 4, 4, 4))
    angle = quarters * np.pi / 2
    for nearly in (angle, angle - 1e-9 * abs(angle), angle + 1e-9):
        rois = dtype([[0, 2, 2, 1, 1, nearly]])
        output, pullback = opsc.vjp(opsc.riroi_align_rotated, features, rois, 1, 1, 2, 4)
        assert_allclose(output.ravel(), expected, atol=1e-6)
        assert_allclose(pullback(output)[0].sum((0, 2, 3)), range(4), atol=1e-5)


STRIPES = np.broadcast_to(np.arange(40, dtype=np.float32) % 2, (1, 1, 40, 40))
# In float32 each is 28 pixels wide, and in exact arithmetic slightly more.
ROUNDED_SIDES = {
    "roi_align": ([0, 0.4, 2, 112.4, 30], 7, 0.25),
    "deform_roi_pool": ([0, 0.4, 2, 112.4, 30], None, 7, 0.25),
    "roi_align_rotated": ([0, 141, 40, 280, 70, 0], 7, 0.1 + 1e-9),
    "bezier_align": (
        [0, 0.4, 2, 38, 2, 75, 2, 112.4, 9, 112.4, 30, 75, 30, 38, 30, 0.4, 30],
        7,
        0.25,
    ),
}


@pytest.mark.parametrize("name", ROUNDED_SIDES)
def test_float32_rois_count_their_samples_in_float32(name):
    roi, *options = ROUNDED_SIDES[name]
    function, rois = getattr(opsc, name), np.float32([roi])
    for given, samples in [(rois, 4), (rois.astype(np.float64), 5)]:
        found, wanted = (opsc.vjp(function, STRIPES, given, *options, n) for n in (0, samples))
        assert_allclose(found[0], wanted[0], atol=1e-5)
        assert_allclose(found[1](1.0)[0].sum(2), wanted[1](1.0)[0].sum(2), atol=1e-5)
    assert_allclose(function(STRIPES, rois, *options)[0, 0, 1, 1], 0.5, atol=1e-6)


@pytest.mark.parametrize("far", [1e9, 1e16, 1e17, 1e300])
def test_a_region_from_far_away_ends_where_it_says(far):
    image = np.arange(1.0, 31).reshape(1, 1, 5, 6)
    assert opsc.roi_pool(image, [[0, -far, -far, 3, 2]], 1) == 16
    assert opsc.roi_pool(image, [[0, -far, -far, 3, 2]], 3).ravel().tolist() == [0] * 8 + [16]
    assert opsc.roi_pool(-image, [[0, 3, 2, far, far]], 1) == -16
    largest = opsc.roi_align(image, [[0, -far, -far, 4, 3]], 1, pool_mode="max")
    assert_allclose(largest, 16)
    assert_allclose(far * opsc.prroi_pool(np.ones((1, 1, 5, 6)), [[0, -far, 1, 3, 2]], 1), 3.5)
    sides = opsc.border_align(np.tile(image, (1, 4, 1, 1)), [[[-far, 1, 3, 2]]], 4)
    assert sides[0, 0, 0, 0] == 10


@pytest.mark.parametrize("value", [-np.inf, np.inf])
def test_an_infinite_pixel_on_the_edge_stays_infinite(value):
    image, roi = np.array([[[[3.0, 2, 1, value]]]]), [[0, 0.25, 0, 4.25, 1]]
    assert opsc.roi_align(image, roi, 1) == value
    assert opsc.roi_align_rotated(image, [[0, 2.25, 0.5, 4, 1, 0]], 1) == value
    assert opsc.roi_align(image, roi, 1, pool_mode="max") == max(value, 2.75)
