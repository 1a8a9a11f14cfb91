"""Points in voxels and in boxes, on clouds of several blocks, against the CPU."""

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from draw import random_boxes
from on_gpu import agree, down, every_device, up

import opsc
from opsc import ext

SECOND = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)
PILLARS = (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1)


@pytest.mark.parametrize(
    "caps", [(None, None), (5, 40), (0, None), (3, 0), (1, 10_000), (-1, None)], ids=str
)
@pytest.mark.parametrize("size", [0.05, 0.9, 8])
def test_voxelization(size, caps, dtype, random):
    points = random.standard_normal((1700, 5), dtype)
    points[::97, 1], points[5::89, 4] = np.nan, np.inf
    assert_same_bits(*agree(opsc.voxelization, [points], size, (-2, -2, -2, 6, 6, 6), *caps))


@pytest.mark.parametrize("options", [(*SECOND, 5, 16_000), (*PILLARS, 32, 4000)])
def test_voxelization_of_the_kitti_frame(options, data):
    points = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)
    assert_same_bits(*agree(opsc.voxelization, [points], *options))


def marked(random):
    cells = random.integers(5, size=(1500, 4))
    cells[::3, 1:] = -1
    return cells


def scaled(random, *scales):
    return random.integers(4, size=(700, len(scales))) * scales


CELLS = {
    "marked": (marked, None),
    "all dropped": (lambda random: np.full((600, 3), -1), None),
    "a whole block": (lambda random: random.integers(9, size=(512, 2)), None),
    "enough for the radix sort": (lambda random: random.integers(40, size=(17_000, 3)), None),
    "negatives kept": (lambda random: scaled(random, 1, 1, 2**29) - [2, 0, 2**31], True),
    "negatives dropped": (lambda random: scaled(random, 1, 1) - [1, 0], False),
    "32 bits, and then the dropped": (lambda random: scaled(random, 2**14, 2**14) - [0, 1], False),
    "several keys": (lambda random: scaled(random, 2**29, 5, 2**20, 2**28), None),
    "many columns": (lambda random: random.integers(2, size=(700, 11)), None),
    "no columns": (lambda random: np.zeros((600, 0), int), None),
}


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
def test_scatter_has_the_cpus_values(name, reduction, dtype, random):
    make, rule = CELLS[name]
    cells = make(random)
    features = random.integers(-3, 3, (len(cells), 3)).astype(dtype) / 3
    features[::41, 1] = np.nan
    found, expected = agree(opsc.dynamic_scatter, [features, cells], reduction, keep_negative=rule)
    for pair in zip(found, expected):
        np.testing.assert_array_equal(*pair)


@every_device
@pytest.mark.parametrize("z_origin", ["bottom", "center"])
def test_points_in_several_tiles_of_boxes(z_origin, device, dtype, random):
    boxes = random_boxes(random, 2 * 150, 7, 6).reshape(2, 150, 7).astype(dtype)
    points = 4 * random.standard_normal((300, 4), dtype)
    boxes[0, 3, 6], boxes[1, 5, 3], points[7, 0] = np.nan, np.inf, np.nan
    for function in (opsc.points_in_boxes_part, opsc.points_in_boxes_all):
        (found,), _ = agree(function, [points, boxes], z_origin=z_origin, device=device)
        assert found.min() < found.max()


@pytest.mark.parametrize(("samples", "channels"), [(1, 0), (20, 37), (700, 1)])
def test_sampling_boxes_in_several_stretches_of_points(samples, channels, dtype, random):
    boxes = random_boxes(random, 2 * 5, 7, 2).reshape(2, 5, 7).astype(dtype)
    boxes[0, 0, 0], boxes[1, 1, 2:6] = 1e3, (-50, 100, 100, 100)
    points, features = (random.standard_normal((2, 4500, n), dtype) for n in (3, channels))
    found, expected = agree(opsc.roipoint_pool3d, [2 * points, features, boxes], samples)
    assert_same_bits(found[:2], expected[:2])
    assert found[1].any() and not found[1].all()


# ---- RoI-aware pooling with mmcv's tables


def with_tables(move, cloud, grid, slots, mode):
    shape, features = (len(cloud[0]), *grid), cloud[2]
    layouts = (features.shape[1], np.int32), (slots, np.int32), (features.shape[1], features.dtype)
    argmax, lists, pooled = (move(np.full((*shape, n), 7, kind)) for n, kind in layouts)
    gradient = move(np.full_like(features, 7))
    ext.roiaware_pool3d_forward(*map(move, cloud), argmax, lists, pooled, mode)
    ext.roiaware_pool3d_backward(lists, argmax, pooled, gradient, mode)
    return argmax, lists, pooled, gradient


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize(("grid", "slots"), [((3, 2, 4), 6), ((1, 1, 1), 1500), ((2, 2, 2), 1)])
def test_mmcvs_tables(grid, slots, mode, dtype, random):
    boxes = random_boxes(random, 9, 7, 1).astype(dtype)
    boxes[0, 2:6] = -9, 20, 20, 20
    call = [boxes, *[random.standard_normal((2500, n), dtype) for n in (3, 5)]], grid, slots, mode
    assert_matches(down(with_tables(up, *call)), with_tables(np.asarray, *call), dtype, 1e-6)


@pytest.mark.parametrize("mode", [0, 1])
def test_tables_of_several_batches_of_boxes(mode, driver):
    lists, argmax = (np.tile(np.int32(row), (2200, 1, 1, 1, 1)) for row in ([1, 5], [5]))
    gradient = up(np.zeros((16_000, 1)))
    with driver.events() as events:
        ext.roiaware_pool3d_backward(*map(up, (lists, argmax, argmax / 5)), gradient, mode)
    assert events["add_listed_gradients_f64_gpu"] == 2
    assert gradient.get()[5] == gradient.get().sum() == 2200


@pytest.mark.parametrize(
    ("lists", "argmax", "mode", "message"),
    [
        ([[1, 3], [0, 0]], [0, 1], 1, "pts_idx_of_voxels must hold indices from 0 to 2, got 3"),
        ([[2, 0], [0, 0]], [0, 1], 1, "pts_idx_of_voxels must hold counts from 0 to 1, got 2"),
        ([[1, 0], [0, 0]], [0, -2], 0, "argmax must hold indices from -1 to 2, got -2"),
        ([[1, 2], [1, 2]], [0, 1], 1, "pts_idx_of_voxels must give a point one place in each RoI"),
        ([[1, 0], [1, 1]], [1, 1], 0, "argmax must give a point one place in each RoI"),
    ],
)
def test_bad_tables_are_refused_and_the_gradient_is_untouched(lists, argmax, mode, message):
    tables = [up(np.int32(table).reshape(1, 1, 1, 2, -1)) for table in (lists, argmax)]
    gradient = up(np.full((3, 1), 7.0))
    with pytest.raises(ValueError, match=message):
        ext.roiaware_pool3d_backward(*tables, up(np.ones((1, 1, 1, 2, 1))), gradient, mode)
    assert np.all(gradient.get() == 7)
