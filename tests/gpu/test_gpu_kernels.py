"""Sizes and values that reach each kernel's tiles, chunks and batches, against the CPU."""

import emulated_driver
import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from draw import random_boxes, random_vertices
from layouts import LAYOUTS
from on_gpu import agree, cupy, down, every_device, up

import opsc

CORRELATIONS = [
    ((1, 2, 5, 9), {"patch_size": 3, "offset": (2**20, 0)}),
    ((1, 2, 5, 9), {"patch_size": 3, "offset": (0, -(2**20))}),
    ((1, 2, 5, 9), {"patch_size": (3, 3), "dilation_patch": 2**20}),
    ((1, 2, 5, 9), {"patch_size": (3, 1100), "dilation_patch": 2**20}),
    ((1, 70, 9, 70), {"patch_size": (9, 21), "dilation_patch": 2}),
    ((1, 3, 2, 140), {"patch_size": (1, 48)}),
    ((1, 67, 2, 8), {"patch_size": (1, 9)}),
    ((2, 196, 6, 7), {"patch_size": 9}),
    ((2, 32, 12, 64), {"patch_size": 9}),
    ((2, 40, 9, 36), {"patch_size": 5, "kernel_size": 3, "padding": 1}),
    ((2, 9, 9, 36), {"patch_size": 5, "stride": 2}),
    ((1, 2, 32, 40), {"patch_size": 5, "kernel_size": 8, "stride": 8}),
    ((1, 2, 9, 9), {"patch_size": 3, "kernel_size": 2, "padding": 40}),
    ((1, 0, 3, 3), {"padding": 1}),
    ((1, 2, 0, 3), {"padding": 1}),
]


@every_device
@pytest.mark.parametrize(("shape", "options"), CORRELATIONS, ids=str)
def test_correlation(shape, options, device, dtype, random):
    agree(opsc.correlation, random.standard_normal((2, *shape), dtype), device=device, **options)


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (50_000, {"kernel_size": (1, 50_000)}),
        (250_000, {"kernel_size": (1, 50_000), "dilation": (1, 5), "stride": 9}),
    ],
    ids=["volume", "plain"],
)
def test_a_long_window(width, options):
    image = up(np.full((1, 1, 1, width), 0.7, np.float32), 0)
    output = opsc.correlation(image, image, patch_size=1, **options)
    np.testing.assert_allclose(down([output]), 50_000 * 0.49, rtol=1e-4)


def test_a_pixel_in_many_windows():
    pixel = up(np.full((1, 1, 1, 1), 0.7, np.float32), 0)
    upstream = up(np.full((1, 1, 1, 1, 50_000), 0.7, np.float32), 0)
    options = {"kernel_size": (1, 50_000), "patch_size": 1, "padding": (0, 49_999)}
    gradients = opsc.correlation_backward(upstream, pixel, pixel, **options)
    np.testing.assert_allclose(down(gradients), 50_000 * 0.49, rtol=1e-4)


@every_device
@pytest.mark.parametrize("seed", range(60))
def test_random_correlations(seed, device):
    random = np.random.default_rng(seed)

    def two(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    shape = random.integers(1, [3, [6, 40, 140][seed % 3], 14, [10, 40, 90, 20][seed % 4]])
    patch = random.integers(1, [8, [10, 30][seed % 2]]).tolist()
    options = {"dilation_patch": two(1, 2 if seed % 5 else 6), "offset": two(-4, 4), "scale": 0.75}
    if seed % 5 == 3:  # rows of aligned vectors
        shape[3] += -shape[3] % 4
        options |= {"dilation_patch": 1, "offset": (0, (patch[1] - 1) // 2 % 4)}
    if seed % 7 == 0:
        options |= {"padding": two(0, 2)}
    if seed % 3 == 2:
        options |= {"kernel_size": two(1, 3), "stride": two(1, 3), "dilation": two(1, 2)}
        options |= {"padding": two(2, 3)}
    arrays = random.standard_normal((2, *shape), np.float32)
    if random.random() < 0.3:  # which must not spread beyond the windows that read it
        arrays.flat[random.integers(arrays.size, size=3)] = np.inf
    layout = (
        LAYOUTS[random.choice(["fortran", "sliced", "reversed"])] if seed % 4 == 1 else np.array
    )
    agree(opsc.correlation, [*map(layout, arrays)], device=device, patch_size=patch, **options)


def test_a_cost_volume_of_several_runs_of_images(random, driver):
    """Only the few cells that meet the image cost anything, but the volume holds them all."""
    arrays = random.standard_normal((2, 3, 1, 8, 64), np.float32)
    options = {"patch_size": (500, 24), "kernel_size": (8, 4), "stride": (8, 16)}
    with driver.events() as events:
        agree(opsc.correlation, arrays, **options)
    assert events["sum_windows_f32_gpu"] == events["spread_windows_f32_gpu"] == 2


@every_device
@pytest.mark.parametrize("kind", ["collect", "distribute"])
@pytest.mark.parametrize(
    ("sizes", "mask"),
    [((1, 1, 1), (1, 1)), ((1, 2, 70), (3, 139)), ((1, 1, 131), (2, 4)), ((2, 13, 11), (25, 21))],
    ids=str,
)
def test_psa_mask(sizes, mask, kind, device, dtype, random):
    masks = random.standard_normal((sizes[0], mask[0] * mask[1], *sizes[1:]), dtype)
    assert_same_bits(*agree(opsc.psa_mask, [masks], kind, mask, device=device))


def scene(random, boxes, points, channels):
    rois = random.uniform([-1, -1, -2, 1, 1, 1, -4], [1, 1, 0, 5, 3, 4, 4], (boxes, 7))
    return [rois, random.standard_normal((points, 3)), random.standard_normal((points, channels))]


def few_among_many(random):
    arrays = scene(random, 2, 140_000, 2)
    arrays[1][random.random(140_000) < 0.97] += 50
    return arrays


def on_borders(random):
    """Points on the planes between 7 voxels, as nearly as they round."""
    rois, _, features = scene(random, 6, 1500, 3)
    rois[:3, 6] = 0, np.pi / 2, np.pi
    own = rois.astype(np.float32)[random.integers(6, size=1500)].astype(np.float64)
    x, y, z = ((random.integers(0, 8, (1500, 3)) / 7 - [0.5, 0.5, 0]) * own[:, 3:6]).T
    cos, sin = np.cos(own[:, 6]), np.sin(own[:, 6])
    points = own[:, :3] + np.stack([x * cos - y * sin, x * sin + y * cos, z], 1)
    return [rois.astype(np.float32), points, features.round()]


def odd_values(random):
    arrays = scene(random, 60, 300, 4)
    odd = [np.nan, np.inf, -np.inf, 0, -0.0, -1, 3e38, -3e38, 1e-40, 1e7]
    for array in arrays:
        np.putmask(array, random.random(array.shape) < 0.12, random.choice(odd, array.shape))
    return arrays


POOLINGS = {
    "no boxes": ((0, 40, 3), 2),
    "no points": ((2, 0, 3), 2),
    "no channels": ((2, 40, 0), 2),
    "a cap of 0": ((2, 40, 3), 2, 1),
    "many boxes": ((270, 70, 5), (2, 1, 3), 4),
    "many channels": ((2, 90, 133), 2),
    "several chunks": ((3, 3000, 6), (3, 2, 2), 90),
    "one voxel": ((2, 2500, 1), 1, None),
    "shared buckets": ((2, 2500, 2), (30, 32, 32)),
    "several stretches": (few_among_many, 3, 20),
    "borders": (on_borders, 7),
    "odd values": (odd_values, 2),
}


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("name", POOLINGS)
def test_pooling_has_the_cpus_bits(name, mode, dtype, random):
    make, *options = POOLINGS[name]
    arrays = [a.astype(dtype) for a in (make(random) if callable(make) else scene(random, *make))]
    origin = "center" if "buckets" in name else "bottom"
    found, expected = agree(opsc.roiaware_pool3d, arrays, *options, mode=mode, z_origin=origin)
    assert_same_bits(found[:1], expected[:1])


def test_pooling_in_several_batches_of_boxes(random):
    """A batch's marks take at most 2**27 bits."""
    rois, points, features = (a.astype(np.float32) for a in scene(random, 130, 2**20 + 9, 1))
    points[40:] += 50
    found, expected = agree(opsc.roiaware_pool3d, [rois, points, features], 2, mode="mean")
    assert_same_bits(found[:1], expected[:1])


def test_a_gradient_from_thousands_of_boxes_is_carried_in_double():
    """Summed in float32, it would be off by 3e-5."""
    rois, point = np.tile(np.float32([0, 0, 0, 4, 4, 4, 0]), (5000, 1)), np.ones((1, 3), np.float32)
    gradient = opsc.roiaware_pool3d_backward(0.7, up(rois), up(point), up(point), 1)
    np.testing.assert_allclose(gradient.get(), 3500, rtol=3e-6)


def test_the_lidar_examples_pooling_on_the_kitti_frame(data, monkeypatch):
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0")
    frame = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)
    features = np.column_stack([np.ones(len(frame)), frame[:, 3]])
    arrays = np.load(data / "kitti/000134_boxes_lidar.npy"), frame[:, :3], features
    found, expected = agree(opsc.roiaware_pool3d, arrays, 14, mode="avg")
    assert_same_bits(found, expected)
    assert np.count_nonzero(found[1][:, 1]) > 1000


@pytest.mark.parametrize("fields", [5, 7])
@pytest.mark.parametrize("mode", ["linear", "log", "square", "giou", "diou"])
def test_losses_at_any_angle(mode, fields, dtype, random):
    """Beyond 1e6, and for the logarithm, a GPU has stand-ins for libm."""
    boxes = random_boxes(random, (2, 300), fields)
    boxes[..., -1] *= 10.0 ** random.integers(0, 37 if dtype == np.float32 else 300, (2, 300))
    boxes, allowed = boxes.astype(dtype), 1e-9 if mode == "log" else 1e-11  # 1 / IoU can be large
    agree(opsc.rotated_iou_loss, boxes, mode, in_float64=allowed)
    agree(opsc.rotated_iou_loss, [boxes[0, :9, None], boxes[1]], mode, in_float64=allowed)


def test_sort_vertices_of_several_blocks(dtype, random):
    vertices, mask, counts = random_vertices(random, 3, 130).values()
    arrays = vertices.astype(dtype), mask, counts
    assert_same_bits(down([opsc.sort_vertices(*map(up, arrays))]), [opsc.sort_vertices(*arrays)])
    counts[2, 129] += 1
    with pytest.raises(ValueError, match="num_valid must count the true entries"):
        opsc.sort_vertices(*map(up, arrays))


@pytest.mark.slow
@pytest.mark.skipif(bool(emulated_driver.library()), reason="needs a real GPU")
@pytest.mark.parametrize("name", ["correlation", "psa_mask", "roiaware_pool3d"])
def test_outputs_above_2_to_the_31_elements(name, random, request):
    """Every item of the batch is the same, so the last must equal that item alone."""
    if cupy.cuda.Device().mem_info[0] < 20e9:
        pytest.skip("needs 20 GB of the GPU's memory")
    request.addfinalizer(cupy.get_default_memory_pool().free_all_blocks)
    rois, points, features = (a.astype(np.float32) for a in scene(random, 1, 500, 64))
    image = random.standard_normal((1, 1, 64, 64), np.float32)
    count, repeated, others = {
        "correlation": (1200, [image, image], [1, 10]),
        "psa_mask": (130, [image], ["collect", 1]),
        "roiaware_pool3d": (130, [rois], [points, features, 64]),
    }[name]
    batch = [cupy.broadcast_to(up(array), (count, *array.shape[1:])) for array in repeated]
    output = getattr(opsc, name)(*batch, *map(up, others))
    assert output.size > 2**31
    assert_matches(down([output[-1:]]), [getattr(opsc, name)(*repeated, *others)], np.float32)
