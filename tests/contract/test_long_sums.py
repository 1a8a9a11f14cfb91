"""A million equal terms in float32 still add up to what float64 gives."""

import numpy as np
import pytest
from cases import assert_same_bits

import opsc

MANY = 1_000_000


def full(*shape, value=0.7):
    return np.broadcast_to(np.float32(value), shape)


def rows(row, count):
    return np.tile(np.float32(row), (count, 1))


LARGE, SMALL = full(1, 1, 1500, 1500), full(1, 1, 4, 4)
WHOLE, TURNED = [[0, 1, 1, 1498, 1498]], [[0, 750, 750, 1000, 1000, 0.3]]
CURVES = [
    [0, 600, 600, 800, 800, 1000, 1000, 1400, 1400, 1400, 1400, 1000, 1000, 800, 800, 600, 600]
]
MEANS = {
    "roi_align": (LARGE, WHOLE, 1),
    "roi_align, dense samples": (SMALL, [[0, 1.1, 1.1, 1.2, 1.2]], 1, 1.0, 4093),
    "deform_roi_pool": (LARGE, WHOLE, None, 1),
    "prroi_pool": (LARGE, np.float32(WHOLE), 1),
    "bezier_align": (LARGE, CURVES, 1),
    "roi_align_rotated": (LARGE, TURNED, 1),
    "roi_align_rotated, dense samples": (SMALL, [[0, 2, 2, 1, 1, 0.3]], 1, 1.0, 1000),
    "riroi_align_rotated": (LARGE, TURNED, 1, 1.0, 0, 1),
}


@pytest.mark.parametrize("name", MEANS)
def test_the_mean_of_a_large_bin(name, isa):
    mean = getattr(opsc, name.partition(",")[0])(*MEANS[name])
    assert mean.dtype == np.float32
    np.testing.assert_allclose(mean, 0.7, rtol=1e-4)


def same(*shape):
    return np.zeros(shape, np.int32)


def onto_one_pixel(side):
    """Offsets that send every position of a 1x1 kernel to (1.25, 1.25)."""
    return 1.25 - np.indices((side, side), np.float32)[None]


def attention(side, queries, points):
    places = full(1, queries, 2, 1, points, 2, value=0.4)
    return full(1, side * side, 2, 1), [[side, side]], [0], places, full(1, queries, 2, 1, points)


GRADIENTS = {
    "gather_points": lambda: (full(1, 100_000), same(MANY)),
    "grouping_operation": lambda: (full(2, 17, 3), same(2, 1000, 100)),
    "three_interpolate": lambda: (full(1, 5), same(MANY // 3, 3), full(MANY // 3, 3, value=0.3)),
    "stack_group_points": lambda: (full(5, 1), same(1000, 1000), [5], [1000]),
    "assign_score_withk": lambda: (
        full(1000, 500, 1),
        full(2, 1, 1),
        full(2, 1, 1, value=0.2),
        same(1000, 500),
    ),
    "roipoint_pool3d": lambda: (
        full(1, 1, 3),
        full(1, 1, 1),
        full(1, 1, 7) * [1, 1, 0, 2, 2, 2, 0],
        MANY,
    ),
    "roiaware_pool3d": lambda: (rows([0, 0, 0, 4, 4, 4, 0], 200_000), full(1, 3), full(1, 1), 1),
    "sample_bilinear": lambda: (full(1, 1, 300, 300), full(1, 2, 1000, 1000, value=1.3)),
    "flow_warp": lambda: (full(1, 5, 700, 700), onto_one_pixel(700)[:, ::-1]),
    "roi_align": lambda: (SMALL, rows([0, 1, 1, 2.3, 2.3], 200_000), 1),
    "roi_align, many bins": lambda: (SMALL, [[0, 1.1, 1.1, 1.2, 1.2]], 500),
    "roi_pool": lambda: (SMALL, rows([0, 1, 1, 2, 2], 200_000), 1),
    "roi_pool, many bins": lambda: (SMALL, [[0, 1, 1, 1, 1]], 300),
    "border_align": lambda: (full(1, 4, 300, 300), rows([1, 1, 1, 1], 60_000)[None], 1),
    "roi_align, across tiles": lambda: (full(1, 1, 70, 70), rows([0, 31, 63, 33, 65], 60_000), 1),
    "roi_align_rotated": lambda: (SMALL, rows([0, 2, 2, 1, 1, 0.3], 200_000), 1),
    "roi_align_rotated, dense samples": lambda: (
        SMALL,
        [[0, 2.2, 2.2, 0.01, 0.01, 0]],
        1,
        1.0,
        1000,
    ),
    "rotated_feature_align": lambda: (full(1, 1, 500, 500), full(1, 500, 500, 5, value=9.7)),
    "deform_conv2d": lambda: (full(1, 1, 1400, 1400), onto_one_pixel(1400), full(1, 1, 1, 1)),
    "multi_scale_deformable_attn": lambda: (
        full(1, 16, 1, 1),
        [[4, 4]],
        [0],
        full(1, 250_000, 1, 1, 2, 2, value=0.4),
        full(1, 250_000, 1, 1, 2),
    ),
    "multi_scale_deformable_attn, one pixel of many": lambda: attention(200, 60_000, 1),
    "multi_scale_deformable_attn, many channels": lambda: (
        full(1, 1, 1, 400_000),
        [[1, 1]],
        [0],
        full(1, 1, 1, 1, 1, 2, value=0.4),
        full(1, 1, 1, 1, 1),
    ),
    "correlation, a wide patch": lambda: (*pair(1, 50_000), 1, (0, 50_000), (1, 50_000)),
    "carafe, many channels": lambda: (full(1, 400_000, 1, 1), full(1, 1, 1, 1), 1, 1, 1),
    "sparse_conv": lambda: (full(MANY, 1), np.arange(MANY)[None], full(1, 1, 1), full(1)),
}


def pair(*shape):
    return full(1, 1, *shape), full(1, 1, *shape)


def weighing(matrices, channels):
    points = full(1, 1, matrices, channels)
    return full(1, 1, 1, matrices), points, 0 * points, same(1, 1, 1)


# Here the output is a long sum too.
BOTH_PASSES = {
    "multi_scale_deformable_attn": lambda: attention(4, 1, 100_000),
    "sparse_conv": lambda: (full(1, 1), same(100_000, 1), full(100_000, 1, 1)),
    "assign_score_withk, many matrices": lambda: weighing(200_000, 1),
    "assign_score_withk, many channels": lambda: weighing(1, 800_000),
    "correlation, a wide window": lambda: (*pair(1, 100_000), (1, 100_000), 0),
    "correlation, a tall window": lambda: (*pair(100_000, 1), (100_000, 1), 0),
    "correlation, a dilated window": lambda: (*pair(349, 349), 175, 0, 1, 0, 2),
}


def check_against_float64(name, arguments, with_output):
    function = getattr(opsc, name.partition(",")[0])

    def results(dtype):
        floats = [isinstance(a, np.ndarray) and a.dtype.kind == "f" for a in arguments]
        cast = [a.astype(dtype) if is_float else a for a, is_float in zip(arguments, floats)]
        output, pullback = opsc.vjp(function, *cast)
        return [output] * with_output + [g for g in pullback(0.7) if g is not None]

    opsc.set_num_threads(1)
    alone = results(np.float32)
    for narrow, wide in zip(alone, results(np.float64)):
        assert np.abs(narrow - wide).max() <= 1e-4 * max(np.abs(wide).max(), 0.1)
    opsc.set_num_threads(7)
    assert_same_bits(results(np.float32), alone)


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_of_many_terms(name):
    check_against_float64(name, GRADIENTS[name](), with_output=False)


@pytest.mark.parametrize("name", BOTH_PASSES)
def test_an_output_of_many_terms(name):
    check_against_float64(name, BOTH_PASSES[name](), with_output=True)


@pytest.mark.parametrize("kernel", [(50_000, 1), (1, 50_000)])
def test_a_pixel_in_many_windows(kernel):
    """The padding lets every window read the one pixel."""
    padding = kernel[0] - 1, kernel[1] - 1
    gradients = opsc.correlation_backward(0.7, *pair(1, 1), kernel, 0, 1, padding)
    np.testing.assert_allclose(gradients, 50_000 * 0.49, rtol=1e-4)


@pytest.mark.parametrize("loss", [opsc.sigmoid_focal_loss, opsc.softmax_focal_loss])
def test_a_loss_over_many_classes(loss):
    logits = full(1, 4 * MANY).copy()
    logits[0, 0] = 15
    narrow, wide = (loss(logits.astype(dtype), [0]) for dtype in ("f4", "f8"))
    np.testing.assert_allclose(narrow, wide, rtol=1e-4)
