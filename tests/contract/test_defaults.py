"""opsc's own functions are right by default, and an argument gives what mmcv's weights need."""

import numpy as np
import pytest

import opsc


def test_voxelization_keeps_every_point():
    spread = np.indices((30, 30, 30)).reshape(3, -1).T + 0.5
    points, grid = np.concatenate([spread, spread[:1].repeat(39, 0)]), (1, (0, 0, 0, 30, 30, 30))
    voxels, _, counts = opsc.voxelization(points, *grid)
    assert voxels.shape == (27000, 40, 3) and counts.sum() == len(points)
    assert opsc.voxelization(points, *grid, 35, 20000)[0].shape == (20000, 35, 3)


@pytest.mark.parametrize("function", [opsc.roiaware_pool3d, opsc.roiaware_pool3d_sparse])
def test_pooling_takes_every_point_of_a_voxel(function):
    scene = [[0, 0, 0, 2, 2, 2, 0]], np.full((200, 3), 0.5), np.arange(200)[:, None], 1

    def maximum(*cap):
        result = function(*scene, *cap)
        return (result[1] if isinstance(result, tuple) else result).item()

    assert maximum() == 199
    assert maximum(128) == 126


@pytest.mark.parametrize("row", [[-2], [0, -1], [-1, -1, 0], [-1, -1, -2], [-1, -1, -1, -1]])
def test_scatter_asks_what_to_do_with_a_negative_cell(row):
    arrays = [[1.0], [2.0]], [row, [0] * len(row)]
    for function in (opsc.dynamic_scatter, lambda *a: opsc.dynamic_scatter_backward(1.0, *a)):
        with pytest.raises(ValueError, match=r"coors.*keep_negative=True.*keep_negative=False"):
            function(*arrays)
    assert opsc.dynamic_scatter(*arrays, keep_negative=True)[0].tolist() == [[1], [2]]
    assert opsc.dynamic_scatter(*arrays, keep_negative=False)[0].tolist() == [[2]]


@pytest.mark.parametrize("row", [[-1], [-1, -1], [-1, -1, -1], [7, -1, -1, -1]])
def test_scatter_drops_points_that_are_marked_as_off_the_grid(row):
    assert opsc.dynamic_scatter([[1.0], [2.0]], [row, [0] * len(row)])[0].tolist() == [[2]]


def test_sparse_max_pool_is_the_true_maximum():
    arrays = [[-1.0], [-1.0], [-np.inf]], [[0, -1, 2], [1, -1, -1]]
    assert opsc.sparse_max_pool(*arrays).ravel().tolist() == [-1, 0, -np.inf]
    assert opsc.sparse_max_pool_backward(1.0, *arrays).ravel().tolist() == [1, 0, 1]
    assert opsc.sparse_max_pool(*arrays, initial=0).ravel().tolist() == [0, 0, 0]


@pytest.mark.parametrize("whole", range(-4, 5))
def test_riroi_is_continuous_in_the_angle(whole):
    features = np.arange(8.0).reshape(1, 8, 1, 1) ** 2
    rois = [[0, 0, 0, 1, 1, whole * np.pi / 4 + nudge] for nudge in (-1e-5, 1e-5)]
    assert np.ptp(opsc.riroi_align_rotated(features, rois, 1), 0).max() < 0.01
    assert np.ptp(opsc.riroi_align_rotated(features, rois, 1, like_mmcv=True), 0).max() > 1


def test_feature_align_reads_x_first():
    features = np.arange(6.0).reshape(1, 1, 2, 3)
    own = np.stack([*np.indices((2, 3))[::-1], *np.ones((3, 2, 3))], -1)[None]
    np.testing.assert_array_equal(opsc.rotated_feature_align(features, own, 1), 2 * features)
    swapped = opsc.rotated_feature_align(features, own[..., [1, 0, 2, 3, 4]], 1, like_mmcv=True)
    np.testing.assert_array_equal(swapped, 2 * features)


def test_contours_grow_through_each_mask():
    masks = [[[1, 1, 1, 1, 1, 1]], [[1, 1, 1, 1, 0, 1]], [[1, 0, 0, 0, 0, 1]]]
    seeds = [[1, 0, 0, 0, 0, 2]]
    assert opsc.contour_expand(masks, seeds).tolist() == [[1, 1, 1, 1, 1, 2]]
    assert opsc.contour_expand(masks, seeds, like_mmcv=True).tolist() == [[1, 1, 1, 2, 2, 2]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("upright", [False, True])
def test_bezier_align_samples_level_text(dtype, upright):
    outline = np.array([[1, 1], [3, 1], [5, 1], [7, 1], [7, 4], [5, 4], [3, 4], [1, 4]], dtype)
    curves = np.r_[dtype(0), outline[:, :: -1 if upright else 1].ravel()][None]
    pooled, pullback = opsc.vjp(opsc.bezier_align, np.full((1, 1, 9, 9), 5, dtype), curves, (2, 3))
    np.testing.assert_allclose(pooled, 5, 1e-6)
    np.testing.assert_allclose(pullback(1.0)[0].sum(), 6, 1e-6)


def test_a_masked_convolution_learns_nothing_from_the_other_positions():
    image, weight = np.array([[[[1, 2, np.nan]]]]), np.ones((1, 1, 1, 1))
    _, pullback = opsc.vjp(opsc.masked_conv2d, image, [[[1, 1, 0]]], weight, [0.0])
    by_image, _, by_weight, by_bias = pullback([[[[1, 10, np.nan]]]])
    assert (by_image.ravel().tolist(), by_weight.item(), by_bias.item()) == ([1, 10, 0], 21, 11)
