import itertools
import re

import numpy as np
import pytest
from cases import ROOT, assert_matches, assert_same_bits
from draw import every_kernel
from records import case_of

import opsc
import opsc.testing


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 130, 24, 28), {"max_displacement": 10, "dilation_patch": 2}),
        ((2, 9, 31, 300), {"patch_size": (5, 2), "dilation_patch": 2}),
        ((1, 70, 7, 300), {"patch_size": (1, 19), "offset": (1, -9)}),
        ((1, 2, 150, 120), {"patch_size": (9, 9), "kernel_size": (3, 1), "padding": 1}),
        ((9, 2, 64, 64), {"patch_size": (4, 5), "kernel_size": 2}),
        ((1, 1, 20, 20), {"patch_size": 7, "kernel_size": 18}),
        ((1, 1, 128, 128), {"patch_size": (17, 9), "kernel_size": 8, "stride": 8}),
    ],
    ids=[
        "many shifts",
        "chunks",
        "chunks of flat tiles",
        "box sum over bands",
        "runs of images",
        "kernel fills the image",
        "block matching",
    ],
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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_correlation_at_every_count_of_tiles_and_shifts(dtype, isa, random):
    arrays = {name: random.standard_normal((1, 3, 13, 21)) for name in ("input1", "input2")}
    for patch in itertools.product([1, 2, 3, 5, 7, 9, 12], range(1, 10)):
        case = case_of("correlation", arrays, patch_size=patch)
        assert_matches(case.run(case.inputs(dtype)), case.expected, dtype)


@pytest.mark.parametrize("patch", [(1, 4), (2, 3), (5, 3)], ids=str)
def test_an_infinity_reaches_only_the_windows_that_hold_it(patch, isa):
    ones = np.ones((1, 2, 9, 19), np.float32)

    def results(first, second, grad=1.0):
        output = opsc.correlation(first, second, patch_size=patch)
        return output, *opsc.correlation_backward(grad, first, second, patch_size=patch)

    usual = results(ones, ones)
    for y, x in itertools.product(range(9), [0, 7, 8, 18]):
        for spoiled in range(3):
            arrays = [ones.copy(), ones.copy(), np.ones_like(usual[0])]
            arrays[spoiled][0, -1, ..., y, x] = 2
            reached = [new != old for new, old in zip(results(*arrays), usual)]
            arrays[spoiled][0, -1, ..., y, x] = np.inf
            for result, mask, old in zip(results(*arrays), reached, usual):
                np.testing.assert_array_equal(result, np.where(mask, np.inf, old))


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


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("stride", [2, 4, (1, 5), (5, 1)], ids=str)
def test_a_position_that_no_window_reads_reaches_no_result(kernel, stride, isa, random):
    arrays = {name: random.standard_normal((1, 2, 21, 37)) for name in ("input1", "input2")}
    options = {"kernel_size": kernel, "stride": stride, "max_displacement": 2}
    case = case_of("correlation", arrays, **options)
    unread = case.expected[1] == 0
    spoiled = {**case.arrays, "input1": np.where(unread, np.inf, case.arrays["input1"])}
    assert_matches(case.run(spoiled), case.expected, np.float64)
    grad1, _ = opsc.correlation_backward(1.0, unread, np.full(unread.shape, np.inf), **options)
    assert not grad1[unread].any()


@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize(("padding", "far"), [("zeros", [0, 0, 0]), ("border", [3, 3, 1])])
def test_sampling_at_coordinates_that_are_not_finite(channels, padding, far, dtype, isa):
    image = np.tile(np.array([1, 2, 3], dtype), (1, channels, 1, 1))
    coords = np.array([[[np.nan, np.inf, 1e30, -np.inf], [0, 0, 0, 0]]], dtype)
    output, pullback = opsc.vjp(opsc.sample_bilinear, image, coords, padding)
    grad_image, grad_coords = pullback(1.0)
    np.testing.assert_array_equal(output[0, -1], [np.nan, *far])
    np.testing.assert_array_equal(grad_coords[0], [[np.nan, 0, 0, 0]] * 2)
    assert grad_image.sum() == channels * np.count_nonzero(far)


def test_sampling_a_batch_in_slices(random):
    image = random.standard_normal((7, 20, 50, 60))
    coords, grad = random.uniform(-2, 60, (7, 2, 3000)), random.standard_normal((7, 20, 3000))

    def both(n):
        output, pullback = opsc.vjp(opsc.sample_bilinear, image[n], coords[n])
        return output, *pullback(grad[n])

    each = [np.concatenate(parts) for parts in zip(*[both([n]) for n in range(7)])]
    for threads in (1, 3):
        opsc.set_num_threads(threads)
        assert_same_bits(both(slice(None)), each)


@pytest.mark.parametrize("channels", [1, 4, 5])
@pytest.mark.parametrize("spread", [0.4, 50])
def test_sampling_smooth_and_scattered_points_in_bands(channels, spread, random):
    coords = np.indices((37, 300))[::-1] + spread * random.standard_normal((2, 2, 37, 300))
    arrays = {
        "input": random.standard_normal((2, channels, 37, 290)),
        "coords": coords.astype("f4"),
    }
    case = case_of("sample_bilinear", arrays)
    for dtype in every_kernel():
        results = []
        for threads in (1, 3, 64):
            opsc.set_num_threads(threads)
            results.append(case.run(case.inputs(dtype)))
            assert_same_bits(results[-1], results[0])
        assert_matches(results[0], case.expected, dtype)


def test_lookup_at_whole_pixels_is_correlation(dtype, isa, random):
    first, second = random.standard_normal((2, 1, 40, 9, 50)).astype(dtype)
    grid = np.indices((9, 50), dtype)[None, ::-1]
    expected = opsc.correlation(first, second, max_displacement=4)
    assert_matches([opsc.correlation_lookup(first, second, grid, 4)], [expected], dtype)


def test_lookup_memory_follows_the_inputs_and_the_output(random):
    first, second = random.standard_normal((2, 1, 16, 100, 100), np.float32)
    coords = random.uniform(0, 100, (1, 2, 100, 100)).astype(np.float32)
    opsc._opsc.read_scratch_peak()
    output, pullback = opsc.vjp(opsc.correlation_lookup, first, second, coords, 4)
    pullback(output)
    assert 0 < opsc._opsc.read_scratch_peak() < 2 * (2 * first.nbytes + output.nbytes)


def test_warp_keeps_a_small_flow_far_from_the_origin(isa):
    image = (np.arange(200_000, dtype=np.float32) % 2).reshape(1, 1, 1, -1)
    flow = np.zeros((1, 2, 1, 200_000), np.float32)
    flow[:, 0] = 2**-12
    np.testing.assert_array_equal(opsc.flow_warp(image, flow)[..., ::2], 2**-12)


@pytest.mark.peers
def test_torchvision_raft_block_equals_the_documented_recipe(random):
    import torch
    from torchvision.models.optical_flow.raft import CorrBlock

    recipe = {}
    exec(
        re.findall(
            r"```python\n(.*?)```", (ROOT / "docs/operators/matching.md").read_text(), re.DOTALL
        )[0],
        recipe,
    )
    first, second = random.standard_normal((2, 2, 32, 16, 20))
    coords = random.uniform(-2, 20, (2, 2, 16, 20))
    block = CorrBlock(num_levels=2, radius=4)
    block.build_pyramid(torch.tensor(first), torch.tensor(second))
    pyramid = [second, second.reshape(2, 32, 8, 2, 10, 2).mean((3, 5))]
    expected = block.index_pyramid(torch.tensor(coords)).numpy()
    assert_matches([recipe["raft_features"](first, pyramid, coords)], [expected], np.float64, 1e-6)


@pytest.mark.parametrize("spoiled", [0, 1])
def test_block_matching_leaves_out_the_terms_beyond_an_edge(spoiled, random):
    images = random.standard_normal((2, 1, 2, 40, 70))
    images[spoiled, 0, 0, [0, -1], [0, -1]] = np.inf, np.nan
    options = {"kernel_size": (20, 35), "stride": (20, 35), "padding": 1, "dilation_patch": 2}
    expected = opsc.testing.reference(opsc.correlation)(*images, **options)
    assert 0 < np.isfinite(expected).sum() < expected.size
    for dtype in every_kernel():
        found = opsc.correlation(*images.astype(dtype), **options)
        np.testing.assert_allclose(found, expected, atol=1e-3)
