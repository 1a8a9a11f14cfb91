import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from records import case_of

import opsc


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 130, 24, 28), {"max_displacement": 10, "dilation_patch": 2}),
        ((1, 64, 131, 140), {"patch_size": (5, 2), "dilation_patch": 2}),
        ((1, 64, 150, 120), {"patch_size": (3, 1), "kernel_size": (3, 1), "padding": 1}),
        ((9, 32, 64, 64), {"patch_size": (2, 1)}),
        ((1, 1, 20, 20), {"patch_size": 7, "kernel_size": 18}),
    ],
    ids=["many shifts", "bands", "box sum over bands", "runs of images", "kernel fills the image"],
)
def test_correlation_split_into_pieces(shape, options, random):
    case = case_of(
        "correlation", {k: random.standard_normal(shape) for k in ("input1", "input2")}, **options
    )
    for dtype in (np.float32, np.float64):
        opsc.set_num_threads(1)
        alone = case.run(case.inputs(dtype))
        assert_matches(alone, case.expected, dtype)
        opsc.set_num_threads(7)
        assert_same_bits(case.run(case.inputs(dtype)), alone)


def test_offset_searches_disparities_from_63_to_0(random):
    right = random.choice([-1.0, 1.0], (1, 64, 2, 100))
    left = np.roll(right, 13, axis=3)
    volume = opsc.correlation(left, right, patch_size=(1, 64), offset=(0, -32))
    assert np.all(63 - volume[0, 0, :, :, 13:].argmax(0) == 13)


def test_terms_outside_the_image_are_zero_even_beside_infinity(isa):
    image = np.full((1, 2, 1, 1), np.inf)
    output = opsc.correlation(image, image)
    np.testing.assert_array_equal(output.ravel(), [0, 0, 0, 0, np.inf, 0, 0, 0, 0])
    grad = np.where(np.isinf(output), 1, np.nan)
    for gradient in opsc.correlation_backward(grad, np.ones_like(image), np.ones_like(image)):
        np.testing.assert_array_equal(gradient, 1)


def test_warp_keeps_a_small_flow_far_from_the_origin(isa):
    image = (np.arange(200_000, dtype=np.float32) % 2).reshape(1, 1, 1, -1)
    flow = np.zeros((1, 2, 1, 200_000), np.float32)
    flow[:, 0] = 2**-12
    np.testing.assert_array_equal(opsc.flow_warp(image, flow)[..., ::2], 2**-12)
