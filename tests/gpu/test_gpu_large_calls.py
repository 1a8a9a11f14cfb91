"""Sums of very many terms, and sizes beyond a grid's or an int32's reach."""

import emulated_driver
import numpy as np
import pytest
from cases import assert_matches
from feature_inputs import PYRAMID, attention, in_dtype
from on_gpu import cupy, down, up

import opsc

# ---- Long sums


def full(*shape, value=0.7):
    return np.full(shape, value, np.float32)


def many(row):
    return np.tile(np.float32(row), (30_000, 1))


def onto_one_pixel(queries, points, channels=1):
    places = full(1, queries, 1, 1, points, 2, value=0.4)
    return [
        full(1, 4, 1, channels),
        np.array([[2, 2]]),
        None,
        places,
        full(1, queries, 1, 1, points),
    ]


LONG_SUMS = {
    "roi_align, a tall bin": lambda: [
        [full(1, 1, 50_000, 1), np.float32([[0, 0, 0, 1, 50_000]])],
        1,
    ],
    "roi_align, a wide bin": lambda: [
        [full(1, 1, 1, 50_000), np.float32([[0, 0, 0, 50_000, 1]])],
        1,
    ],
    "roi_align, many bins": lambda: [
        [full(1, 1, 4, 4), np.float32([[0, 1.1, 1.1, 1.2, 1.2]])],
        300,
    ],
    "roi_align, many RoIs": lambda: [[full(1, 1, 4, 4), many([0, 1, 1, 2.3, 2.3])], 1],
    "roi_align_rotated": lambda: [
        [full(1, 1, 4, 4), np.float32([[0, 2.2, 2.2, 0.01, 0.01, 0]])],
        1,
        1.0,
        200,
    ],
    "multi_scale_deformable_attn, many points": lambda: [onto_one_pixel(1, 30_000)],
    "multi_scale_deformable_attn, many queries": lambda: [onto_one_pixel(100_000, 1)],
    "sample_bilinear, many points": lambda: [[full(1, 1, 4, 4), full(1, 2, 100_000, value=1.3)]],
    "sample_bilinear, many channels": lambda: [[full(1, 30_000, 1, 1), full(1, 2, 1, value=0.3)]],
    "gather_points": lambda: [[full(1, 1), np.zeros(100_000, int)]],
    "three_interpolate, many channels": lambda: [
        [full(30_000, 1), np.zeros((1, 3), int), full(1, 3)]
    ],
    "sparse_conv, many sites": lambda: [
        [full(100_000, 1), np.arange(100_000)[None], full(1, 1, 1)]
    ],
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_many_equal_terms_add_up(name):
    function, (arrays, *options) = getattr(opsc, name.partition(",")[0]), LONG_SUMS[name]()

    def results(inputs):
        output, pullback = opsc.vjp(function, *inputs, *options)
        return [output, *[gradient for gradient in pullback(0.7) if gradient is not None]]

    for found, wide in zip(down(results(map(up, arrays))), results(in_dtype(arrays, np.float64))):
        assert np.abs(found - wide).max() <= 5e-5 * max(np.abs(wide).max(), 0.1)


# ---- What only a card is large enough for

on_a_card = pytest.mark.skipif(bool(emulated_driver.library()), reason="needs a real GPU")


def huge_calls(random):
    """How often to repeat the first arrays, and then the other arguments."""
    image = random.standard_normal((1, 64, 256, 256), np.float32)
    flow, logits = image[:, :2].copy(), image.reshape(1, -1)[:, :1000].copy()
    value, sizes, _, *points = in_dtype(attention(random, 1, 16_384, 4, 64, PYRAMID, 1), np.float32)
    return {
        "roi_align": (8200, [None, np.float32([[0, 3, 3, 200, 180]])], [image, None, 64]),
        "roi_align_rotated": (
            8200,
            [None, np.float32([[0, 99, 99, 80, 60, 1]])],
            [image, None, 64],
        ),
        "multi_scale_deformable_attn": (
            520,
            [value, None, None, *points],
            [None, sizes, None, None, None],
        ),
        "deform_conv2d": (520, [image, flow], [None, None, image[0, :, :64, :1, None].copy()]),
        "flow_warp": (520, [image, flow], [None, None]),
        "sigmoid_focal_loss": (
            2_200_000,
            [logits, np.array([3])],
            [None, None, None, 2, 0.25, "none"],
        ),
        "bbox_overlaps": (
            2_200_000,
            [np.float32([[0, 0, 1, 1]])],
            [None, logits.reshape(-1, 4).repeat(4, 0)],
        ),
        "grouping_operation": (
            520,
            [image[:, :, 0], random.integers(256, size=(1, 2048, 32))],
            [None, None],
        ),
    }


every_huge_call = pytest.mark.parametrize(
    "name",
    [
        "roi_align",
        "roi_align_rotated",
        "multi_scale_deformable_attn",
        "deform_conv2d",
        "flow_warp",
        "sigmoid_focal_loss",
        "bbox_overlaps",
        "grouping_operation",
    ],
)


@pytest.mark.slow
@on_a_card
@every_huge_call
def test_outputs_above_2_to_the_31_elements(name, random, request):
    if cupy.cuda.Device().mem_info[0] < 40e9:
        pytest.skip("needs 40 GB of the GPU's memory")
    request.addfinalizer(cupy.get_default_memory_pool().free_all_blocks)
    assert check_repeated(name, *huge_calls(random)[name]) > 2**31


def check_repeated(name, count, repeated, others):
    """Every item of the batch is the same, so the last must equal that item alone."""
    function, alone, batch = getattr(opsc, name), list(others), [*map(up, others)]
    for i, array in enumerate(repeated):
        if array is not None:
            alone[i], batch[i] = array, cupy.broadcast_to(up(array), (count, *array.shape[1:]))
    output, pullback = opsc.vjp(function, *batch)
    expected, on_cpu = opsc.vjp(function, *alone)
    pairs = zip(repeated, pullback(1.0), on_cpu(1.0))
    for found, wanted in [
        (output, expected),
        *[p[1:] for p in pairs if p[0] is not None and p[1] is not None],
    ]:
        assert_matches(down([found[-1:]]), [wanted], np.float32, 1e-4)
    return output.size


@pytest.mark.slow
@every_huge_call
def test_that_check_on_two_items(name, random):
    check_repeated(name, 2, *huge_calls(random)[name][1:])


def test_more_blocks_than_a_grid_has_rows(random):
    """65,535 has been too few for such kernels."""
    image = random.standard_normal((1, 4 * 65_536 + 5, 1, 1), np.float32)
    coords = np.full((1, 2, 1), 0.25, np.float32)
    found = opsc.sample_bilinear(up(image), up(coords))
    assert_matches(down([found]), [opsc.sample_bilinear(image, coords)], np.float32)
