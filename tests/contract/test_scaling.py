"""Work splits into enough tasks for 64 threads, and scratch follows what a call reads."""

import numpy as np
import pytest
from cases import assert_same_bits
from records.sparse import random_sites

import opsc
from opsc import _opsc

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def rois(count, side, rotated=False):
    corners, sides = RANDOM.uniform(0, side - 8, (count, 2)), RANDOM.uniform(2, 8, (count, 2))
    columns = [corners + 4, sides, normal(count, 1)] if rotated else [corners, corners + sides]
    return np.hstack([np.zeros((count, 1)), *columns]).astype(np.float32)


def attention(queries):
    shapes = np.array([[16, 16], [8, 8], [4, 4], [2, 2]])
    points = RANDOM.random((1, queries, 8, 4, 4, 2), np.float32), normal(1, queries, 8, 4, 4)
    return normal(1, 340, 8, 8), shapes, None, *points


IMAGE, GRID = normal(1, 72, 64, 64), np.indices((64, 64), np.float32)[None, ::-1]
CLOUD, SITES = normal(9000, 3), random_sites(RANDOM, 3000, (9, 30, 30))
CONVOLUTION = normal(1, 512, 24, 24), normal(1, 18, 24, 24), normal(8, 512, 3, 3), 1, 1
# One sample, and the loops of each pass that must have a task for each of 64 threads.
SPLITS = {
    "roi_align": ((IMAGE, rois(200, 64), 7), 4, 3),
    "deform_roi_pool": ((IMAGE, rois(200, 64), normal(200, 2, 3, 3), 3), 4, 5),
    "roi_align_rotated": ((IMAGE, rois(200, 64, True), 7), 3, 2),
    "rotated_feature_align": ((IMAGE, 8 * abs(20 * normal(1, 64, 64, 5))), 3, 2),
    "multi_scale_deformable_attn": (attention(400), 1, 1),
    "deform_conv2d": (CONVOLUTION, 2, 4),
    "carafe": ((IMAGE, normal(1, 9, 64, 64), 3, 1, 1), 2, 4),
    "flow_warp": ((IMAGE, normal(1, 2, 64, 64)), 2, 3),
    "correlation": ((IMAGE, IMAGE, 1, 4), 1, 1),
    "correlation_lookup": ((IMAGE, IMAGE, GRID, 1), 2, 4),
    "psa_mask": ((normal(1, 9, 12, 12), "collect", 3), 1, 1),
    "grouping_operation": ((normal(32, 50), RANDOM.integers(0, 50, (500, 8))), 1, 0),
    "knn": ((CLOUD, CLOUD[:100], 3), 3, 0),
    "voxel_query": (
        (CLOUD, CLOUD[:3000], SITES, np.zeros((9, 9, 30, 30), np.int32), 1, 4, 1),
        1,
        0,
    ),
    "submanifold_neighbours": ((SITES, (9, 30, 30)), 6, 0),
    "sparse_neighbours": ((SITES, (9, 30, 30), 3, 2), 10, 0),
    "roiaware_pool3d": (([[0, 0, -2, 4, 4, 4, 0]], CLOUD, CLOUD, 4, None), 4, 3),
    "nms": ((rois(900, 64)[:, 1:], normal(900), 0.5, np.arange(900) % 80), 1, 0),
}


@pytest.mark.parametrize("name", SPLITS)
def test_one_sample_has_work_for_64_threads(name):
    arguments, forward, backward = SPLITS[name]
    function, results = getattr(opsc, name), []
    for threads in (1, 64):
        opsc.set_num_threads(threads)
        _opsc.read_wide_loops()
        output, pullback = opsc.vjp(function, *arguments) if backward else (function(*arguments), 0)
        loops = [_opsc.read_wide_loops()]
        gradients = [g for g in pullback(output) if g is not None] if backward else []
        loops.append(_opsc.read_wide_loops())
        results.append([*(output if isinstance(output, tuple) else [output]), *gradients])
    assert loops[0] >= forward and loops[1] >= backward
    assert_same_bits(*results)


def peak_of(call):
    _opsc.read_scratch_peak()
    return call(), _opsc.read_scratch_peak()


@pytest.mark.parametrize("name", [*SPLITS][:10])
def test_scratch_hardly_grows_with_the_threads(name):
    function, arguments = getattr(opsc, name), SPLITS[name][0]
    opsc.set_num_threads(64)
    (output, pullback), forward = peak_of(lambda: opsc.vjp(function, *arguments))
    _, backward = peak_of(lambda: pullback(output))
    given = output.nbytes + sum(a.nbytes for a in arguments if isinstance(a, np.ndarray))
    assert max(forward, backward) < 4 * given + 64 * 250_000


def few_reads(image, shift):
    """Calls that read the 40 pixels from `shift` on, along both axes."""
    corner = [0, shift, shift, 0, 0, 0]
    turned = np.add([[0, 20.3, 14, 9, 12, 0.4], [0, 9, 30, 5.5, 3, -2]], corner)
    upright = np.add([[0, 3.3, 4, 19, 22], [0, 29, 1, 35, 37]], [0, *[shift] * 4])
    first = np.arange(4.0 * image.shape[1], dtype=np.float32).reshape(1, -1, 2, 2)
    coords = shift + np.float32([[[[9.5, 30], [12, 20.25]], [[9, 10.75], [30, 25]]]])
    return {
        "roi_align_rotated": (image, turned, 7),
        "roi_align": (image, upright, 7),
        "deform_roi_pool": (image, upright, np.full((2, 2, 3, 3), 0.5, np.float32), 3),
        "correlation_lookup": (first, image, coords, 3),
        "sample_bilinear": (image, coords),
    }


@pytest.mark.parametrize("channels", [3, 70])
@pytest.mark.parametrize("name", few_reads(IMAGE, 0))
def test_a_few_reads_of_a_large_image(name, channels, isa):
    small, large = normal(1, channels, 40, 40), np.zeros((1, channels, 500, 600), np.float32)
    window = np.s_[..., 256:296, 256:296]
    large[window] = small
    opsc.set_num_threads(2)
    function = getattr(opsc, name)
    expected, own_pullback = opsc.vjp(function, *few_reads(small, 0)[name])
    (output, pullback), forward = peak_of(lambda: opsc.vjp(function, *few_reads(large, 256)[name]))
    gradients, backward = peak_of(lambda: pullback(output))
    np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-4)
    for found, wanted in zip(gradients, own_pullback(output)):
        if found is not None:
            part = found[window] if found.shape == large.shape else found
            np.testing.assert_allclose(part, wanted, atol=1e-4 * abs(wanted).max())
            assert np.count_nonzero(found) == np.count_nonzero(part)
    assert forward < large.nbytes / 10 and backward < 3e6


def test_a_few_masked_positions_of_a_large_image(isa):
    image, weight = normal(2, 40, 200, 300), normal(6, 20, 3, 3)
    mask = np.zeros((2, 200, 300), bool)
    mask[1, [0, 0, 77, 77, 199], [0, 299, 15, 16, 299]] = True
    options = {"padding": 2, "dilation": 2, "groups": 2}
    opsc.set_num_threads(2)
    output, peak = peak_of(lambda: opsc.masked_conv2d(image, mask, weight, **options))
    whole = opsc.masked_conv2d(image, np.ones_like(mask), weight, **options)
    np.testing.assert_array_equal(output, np.where(mask[:, None], whole, 0))
    assert peak < image.nbytes / 20


@pytest.mark.parametrize("rotated", [False, True])
def test_many_images_with_a_roi_each(rotated):
    images, regions = normal(3000, 20, 9, 9), rois(3000, 9, rotated)
    function = opsc.roi_align_rotated if rotated else opsc.roi_align
    regions[:, 0] = order = RANDOM.permutation(3000)
    opsc.set_num_threads(3)
    output, pullback = opsc.vjp(function, images, regions, 3)
    gradient = pullback(output)[0]
    for roi in range(0, 3000, 271):
        own = images[order[roi]][None], regions[roi][None] * (np.arange(5 + rotated) > 0), 3
        expected, own_pullback = opsc.vjp(function, own[0], own[1].astype(np.float32), 3)
        assert_same_bits(
            [output[roi], gradient[order[roi]]], [expected[0], own_pullback(expected)[0][0]]
        )


def test_a_correlation_of_many_channels_has_no_ring_for_every_thread():
    image = normal(1, 2048, 20, 40)
    opsc.set_num_threads(64)
    output, peak = peak_of(lambda: opsc.correlation(image, image, 1, 9))
    assert peak < 4 * (2 * image.nbytes + output.nbytes) + 64 * 250_000


def test_a_few_points_of_a_large_cloud(isa, dtype):
    small, large = normal(2, 19, 16).astype(dtype), np.zeros((2, 19, 50_000), dtype)
    large[..., :16] = small
    indices, weights = RANDOM.integers(0, 16, (2, 7, 3)), normal(2, 7, 3)
    for call in [
        lambda cloud: opsc.grouping_operation(cloud, indices),
        lambda cloud: opsc.three_interpolate(cloud, indices, weights),
        lambda cloud: opsc.stack_group_points(cloud[0].T, indices[0] - 1, [cloud.shape[2]], [7]),
    ]:
        output, peak = peak_of(lambda call=call: call(large))
        assert_same_bits([output], [call(small)])
        assert peak < 10_000


@pytest.mark.parametrize("rotated", [False, True])
def test_small_rois_all_over_an_image(rotated):
    """Many bands list their items, and no pixel has enough terms to be carried."""
    function = opsc.roi_align_rotated if rotated else opsc.roi_align
    images, regions = np.zeros((2, 1, 300, 300), np.float32), rois(9000, 300, rotated)
    regions[::3, 0] = 1
    upstream, gradients = normal(9000, 1, 2, 2), []
    for threads in (1, 200):
        opsc.set_num_threads(threads)
        gradients.append(opsc.vjp(function, images, regions, 2)[1](upstream)[0])
    assert_same_bits(gradients[:1], gradients[1:])

    # A carry would change the bits, so RoIs elsewhere have caused none here.
    is_near = regions[:, 2] < 60
    few = opsc.vjp(function, images, regions[is_near], 2)[1](upstream[is_near])[0]
    assert_same_bits([gradients[0][:, :, :40]], [few[:, :, :40]])
