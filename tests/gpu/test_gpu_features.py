"""RoIAlign, attention, deformable convolution, sampling and the losses, on each of their paths."""

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from feature_inputs import PYRAMID, attention, in_dtype
from layouts import LAYOUTS
from on_gpu import agree, both_ways, cupy, every_device, up

import opsc

# ---- RoIAlign


def regions(random, function, count, shape, largest=None):
    images, _, height, width = shape
    centres = random.uniform(-3, [width + 3, height + 3], (count, 2))
    sizes = random.uniform(0, largest or [width, height], (count, 2))
    if function is opsc.roi_align:
        fields = [centres - sizes / 2, centres + sizes / 2]
    else:
        fields = [centres, sizes, random.uniform(-4, 4, count)]
    return np.column_stack([random.integers(images, size=count), *fields])


both_alignments = pytest.mark.parametrize(
    "function", [opsc.roi_align, opsc.roi_align_rotated], ids=["upright", "rotated"]
)


@both_alignments
@pytest.mark.parametrize(
    ("shape", "count", "bins", "ratio"),
    [
        ((2, 72, 19, 70), 9, 7, 0),
        ((1, 5, 9, 11), 3, (18, 35), 0),
        ((3, 32, 17, 9), 150, 2, 2),
        ((1, 132, 6, 5), 4, (3, 1), 3),
        ((1, 1, 90, 90), 2, 1, 0),
        ((2, 4, 0, 3), 2, 2, 0),
    ],
    ids=str,
)
def test_regions(function, shape, count, bins, ratio, dtype, random):
    image = random.standard_normal(shape, dtype)
    rois = regions(random, function, count, shape).astype(dtype)
    found, _ = agree(function, [image, rois], bins, 1.0, ratio, tolerance=2e-5)
    turned = both_ways(
        function, [LAYOUTS["channels_last"](image), rois], bins, 1.0, ratio, device=0
    )
    assert_same_bits(turned, found)


@both_alignments
@pytest.mark.parametrize("aligned", [False, True])
def test_regions_that_are_far_huge_reversed_or_not_numbers(function, aligned, dtype, random):
    """A NaN RoI has made such kernels read outside their image."""
    shape = 2, 3, 9, 12
    rois = regions(random, function, 120, shape)
    odd = random.choice([np.nan, np.inf, -np.inf, 0, -7, 1e6, -1e6, 3e38], rois[:, 1:].shape)
    np.putmask(rois[:, 1:], random.random(odd.shape) < 0.15, odd)
    agree(
        function,
        [random.standard_normal(shape, dtype), rois.astype(dtype)],
        (2, 3),
        aligned=aligned,
        tolerance=2e-5,
    )


@pytest.mark.parametrize("size", [0, 3, 10])
def test_rotated_samples_on_the_cut_off_count_as_on_the_cpu(size, dtype, random):
    """One pixel outside the image, a sample either reads the edge or nothing."""
    places = np.arange(-6, 14, 0.5)
    x, y = (each.ravel() for each in np.meshgrid(places, [-0.5, 2, 6.5]))
    angles = random.uniform(-4, 4, x.size) * (size == 0)
    rois = np.column_stack(np.broadcast_arrays(0, x, y, size, size, angles)).astype(dtype)
    agree(
        opsc.roi_align_rotated,
        [1 + random.random((1, 1, 6, 7), dtype), rois],
        3,
        1.0,
        5,
        tolerance=2e-5,
    )


# ---- Attention


ATTENTIONS = {
    "few queries": (2, 40, 2, 32, PYRAMID, 4),
    "many queries": (2, 800, 2, 32, PYRAMID, 4),
    "several slabs": (1, 300, 1, 70, [(5, 6), (2, 3)], 3),
    "long bit sets": (1, 4200, 1, 4, [(40, 40)], 1),
    "overlapping levels, few queries": (1, 30, 2, 8, PYRAMID, 2, [50, 0, 600], 7),
    "overlapping levels, many queries": (1, 600, 1, 8, PYRAMID, 2, [50, 0, 600], 7),
    "over a thousand levels": (1, 2, 1, 4, [(1, 2)] * 1100, 1),
    "no queries": (2, 0, 2, 4, PYRAMID, 2),
    "no levels": (2, 3, 2, 4, np.zeros((0, 2), int), 2, None, 5),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name, dtype, random):
    arrays = in_dtype(attention(random, *ATTENTIONS[name]), dtype)
    agree(opsc.multi_scale_deformable_attn, arrays, tolerance=1e-5)


@pytest.mark.parametrize("starts", [None, [50, 0, 600]], ids=["in a row", "overlapping"])
@pytest.mark.parametrize("counts", [(3, 6, 3), (1, 0, 4), (2, 2, 2), (0, 0, 0)], ids=str)
@pytest.mark.parametrize("queries", [40, 800])
def test_attention_with_uneven_levels(queries, counts, starts, random):
    arrays = in_dtype(attention(random, 2, queries, 2, 8, PYRAMID, counts, starts), np.float32)
    agree(opsc.multi_scale_deformable_attn, arrays, tolerance=1e-5, points_per_level=counts)


@pytest.mark.parametrize(("queries", "sizes"), [(30, [(250, 280)]), (9000, [(9, 9)])])
def test_attention_in_several_chunks_of_images(queries, sizes, random, driver):
    arrays = in_dtype(attention(random, 3, queries, 1, 1, sizes, 8), np.float32)
    with driver.events() as events:
        agree(opsc.multi_scale_deformable_attn, arrays, tolerance=1e-4)
    assert events["attend_f32_gpu"] == events["differentiate_points_f32_gpu"] == 2


@pytest.mark.parametrize("channels", [4, 6, 32, 40])
def test_an_infinite_value_gives_an_infinite_gradient_with_any_channels(channels):
    value = np.ones((1, 4, 1, channels), np.float32)
    value[0, 0, 0, 0] = np.inf
    arrays = value, [[2, 2]], None, np.full((1, 1, 1, 1, 1, 2), 0.5), np.ones((1, 1, 1, 1, 1))
    assert opsc.multi_scale_deformable_attn_backward(1.0, *map(up, arrays))[2].get() == np.inf


# ---- Deformable convolution


def convolution(random, shape, outputs, kernel=(3, 3), groups=1, deform_groups=1):
    """With the padding that keeps an odd kernel's size."""
    points, (images, channels, *size) = deform_groups * kernel[0] * kernel[1], shape
    shapes = [shape, (images, 2 * points, *size), (images, points, *size)]
    shapes += [(outputs, channels // groups, *kernel), (outputs,)]
    arrays = [random.standard_normal(each) for each in shapes]
    arrays[1] *= 2
    return arrays, (1, (kernel[0] // 2, kernel[1] // 2), 1, groups, deform_groups)


CONVOLUTIONS = {
    "several shares": ((1, 72, 5, 17), 5),
    "both kinds of group": ((3, 48, 8, 6), 6, (1, 3), 2, 3),
    "small teams": ((2, 64, 7, 7), 4, (3, 3), 1, 8),
    "80 groups": ((1, 160, 3, 4), 80, (3, 3), 80, 80),
    "single channels": ((1, 22, 4, 5), 3, (5, 5), 1, 2),
    "a radix sort": ((1, 4, 45, 46), 2),
    "a batch of 154": ((154, 2, 2, 2), 2),
    "no channels": ((2, 0, 5, 5), 4, (3, 3), 1, 2),
    "no outputs": ((2, 8, 5, 5), 0),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, dtype, random):
    arrays, options = convolution(random, *CONVOLUTIONS[name])
    agree(opsc.modulated_deform_conv2d, in_dtype(arrays, dtype), *options)


def test_whole_wild_and_crowded_offsets(dtype, random):
    arrays, options = convolution(random, (3, 8, 9, 11), 4)
    offset = arrays[1]
    offset[0] = offset[0].round()
    offset[1].flat[random.integers(offset[1].size, size=5)] = [np.inf, -np.inf, 3e9, -3e9, -1e-9]
    offset[2] = offset[2] / 8 - np.tile(np.indices((9, 11)), (9, 1, 1))
    agree(opsc.modulated_deform_conv2d, in_dtype(arrays, dtype), *options)


@pytest.mark.parametrize("size", [(5, 4, 5), (1, 10, 9), (1, 2, 50)], ids=["images", "rows", "row"])
def test_convolution_in_several_chunks(size, random, driver):
    """Each position's outputs take a fortieth of the emulated card's chunk."""
    arrays, options = convolution(random, (size[0], 2, *size[1:]), 40_000, (1, 3))
    with driver.events() as events:
        agree(opsc.modulated_deform_conv2d, in_dtype(arrays, np.float32), *options, tolerance=1e-5)
    assert events["spread_singles_f32_gpu"] >= 3


# ---- Sampling


@every_device
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize(
    ("shape", "points"), [((2, 3, 20, 31), (17, 40)), ((1, 44, 9, 9), (300,)), ((2, 2, 3, 3), (0,))]
)
def test_sampling(shape, points, padding, device, dtype, random):
    coords = random.uniform(-3, shape[3] + 2, (shape[0], 2, *points))
    coords[..., ::3] = coords[..., ::3].round()
    arrays = in_dtype([random.standard_normal(shape), coords], dtype)
    agree(opsc.sample_bilinear, arrays, padding, device=device)


@pytest.mark.parametrize("size", [(5, 20, 30), (1, 50, 60), (1, 1, 2600)], ids=str)
def test_warping_in_several_chunks(size, random, driver):
    image = random.standard_normal((size[0], 640, *size[1:]), np.float32)
    flow = random.standard_normal((size[0], 2, *size[1:]), np.float32)
    with driver.events() as events:
        agree(opsc.flow_warp, [image, flow], tolerance=2e-5)
    assert events["visit_points_f32_gpu"] == 2


# ---- Losses

both_losses = pytest.mark.parametrize("loss", [opsc.sigmoid_focal_loss, opsc.softmax_focal_loss])


@both_losses
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("shape", [(700, 3), (70, 80), (7, 300), (3, 1300), (0, 4)], ids=str)
def test_losses_in_teams_of_each_size(loss, shape, reduction, dtype, random):
    logits = 4 * random.standard_normal(shape, dtype)
    logits.flat[::11] *= 100
    target = random.integers(-1, shape[1], shape[0])
    agree(loss, [logits, target, random.random(shape[1], dtype)], 1.5, 0.3, reduction)


@both_losses
def test_a_large_logit_in_half_precision_is_no_nan(loss):
    logits, target = np.float16([[9.39, -17, 30], [65000, -65000, 0]]), np.array([1, 0])
    found = both_ways(loss, [logits, target], device=0)
    assert np.isfinite(found[0]) and np.isfinite(found[1]).all()
    assert_matches(found, both_ways(loss, [logits, target]), np.float16, 1e-3)


# ---- Values that the kernels check

IMAGE, LOGITS, WHERE = np.ones((2, 3, 4, 4)), np.ones((2, 3)), np.full((1, 2, 1, 1, 1, 2), 0.5)
BAD_CALLS = {
    "roi_align": [IMAGE, np.array([[0, 0, 0, 1, 1], [2, 0, 0, 1, 1]]), 2],
    "roi_align, no channels": [IMAGE[:, :0], np.array([[0.5, 0, 0, 1, 1]]), 2],
    "roi_align_rotated": [IMAGE, np.array([[0, 1, 1, 1, 1, 0], [np.nan, 1, 1, 1, 1, 0]]), 2],
    "multi_scale_deformable_attn": [
        IMAGE[:1, :, :1],
        np.array([[2, 2]]),
        None,
        WHERE,
        WHERE[..., 0],
    ],
    "multi_scale_deformable_attn, no queries": [
        IMAGE[:1, :, :1],
        np.array([[2**40, 2**40]]),
        None,
        WHERE[:, :0],
        WHERE[:, :0, ..., 0],
    ],
    "sigmoid_focal_loss": [LOGITS, np.array([0, 4], np.int8)],
    "sigmoid_focal_loss, beyond int64": [LOGITS, np.array([0, 2**64 - 1], np.uint64)],
    "softmax_focal_loss": [LOGITS, np.array([0, 3])],
    "gather_points": [LOGITS, np.int32([0, 3])],
    "gather_points, no channels": [LOGITS[:0], np.array([-1])],
    "grouping_operation": [LOGITS, np.array([[0, 2**32]])],
    "three_interpolate": [LOGITS, np.array([[0, 1, -1]]), LOGITS[:1]],
    "stack_group_points": [LOGITS, np.array([[0], [1]]), *np.ones((2, 2), int)],
    "stack_group_points, wrong counts": [LOGITS, np.array([[0]]), np.array([3]), np.array([1])],
    "stack_group_points, a negative count": [LOGITS, np.array([[0]]), *np.array([[3, -1], [1, 0]])],
    "dynamic_scatter, no mark": [LOGITS, np.int32([[0, 0], [-1, 0]])],
    "dynamic_scatter, beyond int32": [LOGITS, np.array([[0], [2**32]])],
    "sparse_conv": [LOGITS, np.int32([[0, 2]]), np.ones((1, 3, 2))],
    "sparse_conv, beyond int32": [LOGITS, np.array([[0, 2**32]]), np.ones((1, 3, 2))],
    "sparse_conv, beyond int64": [LOGITS, np.uint64([[2**64 - 1]]), np.ones((1, 3, 2))],
    "sparse_max_pool": [LOGITS, np.int32([[0, -2]])],
    "sparse_to_dense": [LOGITS, np.int32([[0, 1], [0, 1]]), [2]],
    "sparse_to_dense, no channels": [LOGITS[:, :0], np.int32([[0, 1], [1, 1]]), [2]],
    "sparse_to_dense, off the grid": [LOGITS, np.array([[0, 1], [0, 2]]), [2]],
}


@pytest.mark.parametrize("name", BAD_CALLS)
@pytest.mark.parametrize("is_backward", [False, True])
def test_a_bad_value_gets_the_cpus_error(name, is_backward):
    function = getattr(opsc, name.partition(",")[0] + "_backward" * is_backward)
    arguments = [1.0] * is_backward + BAD_CALLS[name]
    with pytest.raises(ValueError) as expected:
        function(*arguments)
    with pytest.raises(ValueError) as found:
        function(*map(up, arguments))
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("name", [name for name in BAD_CALLS if "," not in name])
def test_in_a_graph_a_bad_value_gives_nan(name):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arguments = [*map(up, BAD_CALLS[name])]
        stream.begin_capture()
        output, pullback = opsc.vjp(getattr(opsc, name), *arguments)
        pullback(1.0)
        graph = stream.end_capture()
        graph.launch()
        assert np.isnan(output.get().flat[-1])
