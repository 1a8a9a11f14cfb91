import tracemalloc

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from draw import random_boxes
from records import case_of

import opsc
from opsc.testing import _references as references

BOX = [[0, 0, 0, 4, 2, 2, 0]]


def test_kitti_frame(data, dtype, isa):
    frame = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)
    boxes = np.load(data / "kitti/000134_boxes_lidar.npy")
    assert opsc.points_in_boxes_all(frame[:, :3], boxes).sum() == 1482
    arrays = {"rois": boxes, "pts": frame[:, :3], "pts_feature": frame}
    for mode in ("max", "avg"):
        case = case_of("roiaware_pool3d", arrays, out_size=14, mode=mode)
        assert_matches(case.run(case.inputs(dtype)), case.expected, dtype)


def test_kitti_sweep_on_seconds_grid(data):
    sweep = np.fromfile(data / "kitti/000001.bin", np.float32).reshape(-1, 4)
    grid = {"voxel_size": (0.05, 0.05, 0.1), "coors_range": (0, -40, -3, 70.4, 40, 1)}
    case = case_of("voxelization", {"points": sweep}, **grid, max_points=5, max_voxels=16000)
    inputs = case.inputs(np.float32)
    assert_matches(case.run(inputs), case.reference(inputs), np.float32, 1e-30)


def test_sides_are_outside_and_top_and_bottom_inside(dtype, isa):
    points = [[2, 0, 1], [-2, 0, 1], [0, 1, 1], [0, 0, 0], [0, 0, 2], [0, 0, 2.001], [0, 0, -0.001]]
    first = opsc.points_in_boxes_part(np.array(points, dtype), np.array(BOX, dtype))
    assert first.tolist() == [-1, -1, -1, 0, 0, -1, -1]


def test_a_nan_coordinate_is_outside(isa):
    points = np.where(np.eye(3), np.nan, [0, 0, 1])
    assert not opsc.points_in_boxes_all(points, BOX).any()
    assert not opsc.roiaware_pool3d(BOX, points, np.ones((3, 1)), 2).any()
    assert np.all(opsc.voxelization(points, 1.0, (-2, -2, -2, 2, 2, 2), -1) == -1)


def test_map_coordinates_keep_their_precision(isa):
    north = 4_002_327.0  # float32 has steps of 0.25 here
    box, points = [[0, north, 0, 1, 0.2, 1, 0]], [[0, north + 0.09, 0.5], [0, north + 0.11, 0.5]]
    assert opsc.points_in_boxes_part(points, box).tolist() == [0, -1]
    pooled = opsc.roiaware_pool3d(box, points, np.float32([[1], [2]]), 1)
    assert pooled.dtype == np.float32 and pooled.item() == 1
    coors = opsc.voxelization(points, (1, 0.02, 1), (0, north + 0.005, 0, 1, north + 1, 1), -1)
    assert coors[:, 1].tolist() == [4, 5]


@pytest.mark.parametrize(("limit", "kept"), [(1, 0), (2, 1), (128, 127), (None, 300)])
def test_a_voxel_keeps_one_point_fewer_than_the_limit(limit, kept):
    points, ranks = np.full((300, 3), 0.5), np.arange(1, 301)[:, None]
    assert opsc.roiaware_pool3d(BOX, points, ranks, 1, limit).item() == kept


def test_the_first_maximum_wins_and_nan_propagates(dtype, isa):
    features = np.array([[1, -np.inf, 5], [3, -np.inf, np.nan], [3, -np.inf, np.nan]], dtype)
    pooled, pullback = opsc.vjp(opsc.roiaware_pool3d, BOX, np.full((3, 3), 0.5), features, 1)
    np.testing.assert_array_equal(pooled.ravel(), [3, -np.inf, np.nan])
    np.testing.assert_array_equal(
        pullback(np.ones_like(pooled))[2], [[0, 1, 0], [1, 0, 1], [0, 0, 0]]
    )


def test_the_mean_of_many_points_is_accurate():
    points, features = (
        np.full((500_000, 3), 0.5, np.float32),
        np.full((500_000, 1), 0.1, np.float32),
    )
    assert opsc.roiaware_pool3d(BOX, points, features, 1, None, "avg").item() == np.float32(0.1)


def test_culling_survives_outliers_and_a_deep_tree(dtype, isa, random):
    boxes = random_boxes(random, 1500, 7, 60)
    boxes[:4, :4] = [[1e30, 0, 0, 1], [0, 0, 0, 1e30], [np.nan, 0, 0, 1], [0, 0, 0, np.inf]]
    case = case_of(
        "points_in_boxes_all", {"points": random.normal(0, [30, 30, 1], (2000, 3)), "boxes": boxes}
    )
    assert_matches(case.run(case.inputs(dtype)), case.expected, dtype)


def test_memory_follows_the_points_and_not_the_grid(random):
    points = random.uniform(0, 1, (10, 3))
    opsc._opsc.read_scratch_peak()
    tracemalloc.start()
    voxels = opsc.voxelization(points, 1e-6, (0, 0, 0, 1000, 1000, 1000), 5, 2**31 - 1)[0]
    coords = opsc.roiaware_pool3d_sparse(BOX, points, points, 2**20)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(voxels) == len(coords) == 10
    assert peak + opsc._opsc.read_scratch_peak() < 100_000


@pytest.mark.parametrize("boxes", [100, 512])
def test_memory_follows_the_kept_points_and_not_the_hits(boxes, random):
    points = random.uniform(0.1, 0.9, (200_000, 3)).astype(np.float32)
    rois = np.tile(np.float32(BOX), (boxes, 1))
    opsc.set_num_threads(2)
    opsc._opsc.read_scratch_peak()
    sampled, _ = opsc.roipoint_pool3d(points[None], points[None], rois[None], 64)
    assert np.all(sampled[..., :3] == points[:64])
    # One of the two voxels stays empty, so no box is ever full.
    pooled = opsc.roiaware_pool3d(rois, points[:20_000], points[:20_000], (2, 1, 1), 128)
    assert np.all(pooled[:, 1] == points[:127].max(0)) and not pooled[:, 0].any()
    # It varies with how far each thread gets in a round. All the hits would take 160 MB.
    assert opsc._opsc.read_scratch_peak() < 25_000_000


@pytest.mark.parametrize("cap", [40, None])
def test_pooling_over_several_rounds_of_hits(cap, random):
    points = random.normal(0, 1, (16_000, 3))
    arrays = {"rois": random_boxes(random, 20, 7, 1), "pts": points, "pts_feature": points}
    case = case_of("roiaware_pool3d_sparse", arrays, out_size=2, mode="avg", max_pts_per_voxel=cap)
    assert opsc.points_in_boxes_all(points, arrays["rois"]).sum() > 2**16
    for threads in (1, 5):
        opsc.set_num_threads(threads)
        assert_matches(case.run(case.arrays), case.expected, np.float64)


def test_a_lidar_frame_serves_as_points(random):
    frame, boxes = random.normal(0, 2, (1, 200, 4)), random_boxes(random, (1, 5), 7)
    for run in [
        lambda points: opsc.points_in_boxes_all(points, boxes),
        lambda points: opsc.points_in_boxes_part(points, boxes),
        lambda points: opsc.roiaware_pool3d(boxes[0], points[0], frame[0], 2),
        lambda points: opsc.roiaware_pool3d_sparse(boxes[0], points[0], frame[0], 2)[1],
        lambda points: opsc.roipoint_pool3d(points, frame, boxes, 4)[0],
    ]:
        assert run(frame).any()
        np.testing.assert_array_equal(run(frame), run(frame[..., :3]))


def test_voxelization_without_caps_keeps_every_point(random):
    points = random.uniform(0, 1, (60_000, 3))
    points[:100] = 0.5
    voxels, _, counts = opsc.voxelization(points, 0.02, (0, 0, 0, 1, 1, 1), None, None)
    assert counts.sum() == len(points) and len(counts) > 20_000 and voxels.shape[1] == counts.max()


def test_a_point_just_inside_the_range_has_a_voxel(dtype, isa):
    inside = np.nextafter(dtype(32), dtype(0))
    points = np.array(
        [[inside, 0, 0], [32, 0, 0], [-32, inside, np.nextafter(dtype(1), dtype(0))]], dtype
    )
    coors = opsc.voxelization(points, (0.5, 0.5, 4), (-32, -32, -3, 32, 32, 1), -1)
    assert coors.tolist() == [[0, 64, 127], [-1, -1, -1], [0, 127, 0]]
    for size, low, high in [(0.16, -39.68, 39.68), (0.05, 0, 70.4), (0.1, -75.2, 75.2)]:
        point = np.full((1, 3), np.nextafter(dtype(high), dtype(0)))
        coors = opsc.voxelization(point, size, [low] * 3 + [high] * 3, -1)
        assert np.all(coors == round((high - low) / size) - 1)
    assert np.all(opsc.voxelization(dtype([[2.2, 0, 0]]), 1, (0, 0, 0, 2.4, 1, 1), -1) == -1)


def test_scatter_can_keep_negative_cells():
    arrays = [[1.0], [2], [4]], [[-1], [0], [-3]]
    assert opsc.dynamic_scatter(*arrays, "sum", keep_negative=False)[0].tolist() == [[2]]
    sums, cells, owners, _ = opsc.dynamic_scatter(*arrays, "sum", keep_negative=True)
    assert (sums.tolist(), cells.tolist()) == ([[4], [1], [2]], [[-3], [-1], [0]])
    assert owners.tolist() == [1, 2, 0]


def peak_bytes(call):
    opsc._opsc.read_scratch_peak()
    tracemalloc.start()
    try:
        result = call()
        return result, tracemalloc.get_traced_memory()[1] + opsc._opsc.read_scratch_peak()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("threads", [1, 64])
def test_boxes_that_all_hold_the_whole_cloud(threads, random):
    points, features = random.uniform(0.1, 1.9, (2, 30_000, 3)).astype(np.float32)
    rois = np.tile(np.float32([1, 1, 0, 2, 2, 2, 0]), (100, 1))
    opsc.set_num_threads(threads)

    def both_ways(function, count):
        output, pullback = opsc.vjp(function, rois[:count], points, features, 6, mode="avg")
        return output, pullback(1.0)[2]

    one, gradient = both_ways(opsc.roiaware_pool3d, 1)
    (pooled, total), peak = peak_bytes(lambda: both_ways(opsc.roiaware_pool3d, 100))
    assert np.all(pooled == one) and peak < 80e6
    np.testing.assert_allclose(total, 100 * gradient, rtol=1e-5)
    (coords, values, counts), total = both_ways(opsc.roiaware_pool3d_sparse, 100)
    assert np.all(values == pooled[tuple(coords.T)]) and len(coords) == 100 * 6**3
    assert np.all(counts.reshape(100, -1) == counts[: 6**3])
    np.testing.assert_allclose(total, 100 * gradient, rtol=1e-5)
    scene = points[None], features[None], np.tile(rois, (4, 1))[None]
    (sampled, _), peak = peak_bytes(lambda: opsc.roipoint_pool3d(*scene, 1024))
    assert np.all(sampled[..., :3] == points[:1024]) and peak < 80e6


@pytest.mark.parametrize("cap", [128, None])
def test_batches_of_boxes_hold_no_second_output(cap, random, monkeypatch):
    monkeypatch.setattr("opsc._ops.points.hits._BATCH_HITS", 0)
    points, features = random.uniform(0.1, 1.9, (1000, 3)), random.random((1000, 64))
    arguments = np.tile([1, 1, 0, 2, 2, 2, 0], (20, 1)), points, features, 10, cap
    opsc.set_num_threads(2)
    pooled, peak = peak_bytes(lambda: opsc.roiaware_pool3d(*arguments))
    assert peak < 1.5 * pooled.nbytes
    np.testing.assert_array_equal(
        opsc.roiaware_pool3d(*arguments, out=np.empty_like(pooled)), pooled
    )


def test_scatter_keeps_the_first_voxel_when_no_point_is_dropped():
    feats, coors, owners, counts = opsc.dynamic_scatter(
        [[-3], [-1], [-2]], [[0, 0], [0, 1], [0, 0]]
    )
    assert (feats.tolist(), coors.tolist()) == ([[-2], [-1]], [[0, 0], [0, 1]])
    assert (owners.tolist(), counts.tolist()) == ([0, 1, 0], [2, 1])


def test_the_maximum_of_many_channels(isa, random):
    feats, coors = random.standard_normal((40, 300)), random.integers(0, 5, (40, 1))
    outputs, pullback = opsc.vjp(opsc.dynamic_scatter, feats, coors)
    assert_same_bits(outputs, references.dynamic_scatter(feats, coors))
    expected = references.dynamic_scatter_backward(outputs[0], feats, coors)
    np.testing.assert_array_equal(pullback(outputs[0])[0], expected[0])
