"""RoI pooling, deformable layers and focal losses, on the input that breaks other libraries."""

import numpy as np
import pytest
import references
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import opsc

RAMP = np.add.outer(10.0 * np.arange(6), np.arange(8))[None, None]  # 10 y + x


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_awkward_rois(mode, dtype, isa):
    rois = [
        [0, np.nan, 1, 3, 3],
        [0, 2, 2, 2, 2],
        [0, 3.5, 2.5, 3.5001, 2.5001],
        [0, -1e30, -1e30, 1e30, 1e30],
    ]
    output, pullback = opsc.vjp(opsc.roi_align, dtype(RAMP), rois, 1, pool_mode=mode)
    assert np.isnan(output[0]) and output[1] == 0 and np.isfinite(output[3])
    assert_allclose(output[2], 23, atol=1e-3)
    assert pullback(1.0)[0].shape == RAMP.shape


def test_an_enormous_roi_counts_the_zeros_outside_without_visiting_them():
    """Its 10^12 samples fall on half pixels, and 7 by 9 of them are within a pixel of the image."""
    output = opsc.roi_align(np.ones((1, 1, 6, 8)), [[0, -5e5, -5e5, 5e5, 5e5]], 1, aligned=False)
    assert_allclose(output, 7 * 9 / 1e12)


@pytest.mark.parametrize("batch", [1, 3, 33])
@pytest.mark.parametrize("size", [(6, 7), (1, 2)])
def test_deformable_convolution_at_zero_offset(batch, size, isa, random):
    input, weight = random.standard_normal((batch, 2, *size)), random.standard_normal((4, 2, 3, 5))
    windows = sliding_window_view(np.pad(input, [(0, 0), (0, 0), (1, 1), (2, 2)]), (3, 5), (2, 3))
    offset = np.zeros((batch, 30, *size))
    output, pullback = opsc.vjp(opsc.deform_conv2d, input, offset, weight, padding=(1, 2))
    assert_allclose(output, np.einsum("nchwij,ocij->nohw", windows, weight), atol=1e-12)
    grad_weight = pullback(np.broadcast_to(1.0, output.shape))[2]
    assert_allclose(grad_weight, np.broadcast_to(windows.sum((0, 2, 3)), weight.shape), atol=1e-11)


@pytest.mark.parametrize("batch", [1, 65])
def test_attention_scales_x_by_the_width_and_y_by_the_height(batch, isa):
    value = np.broadcast_to(RAMP.reshape(1, 48, 1, 1), (batch, 48, 1, 1))
    locations = np.broadcast_to([0.5, 0.25], (batch, 1, 1, 1, 1, 2))
    weights = np.ones((batch, 1, 1, 1, 1))
    output = opsc.multi_scale_deformable_attn(value, [[6, 8]], [0], locations, weights)
    assert_allclose(output, np.full((batch, 1, 1), 13.5))


def test_focal_loss_of_a_float16_logit_whose_sigmoid_rounds_to_1(isa):
    logit = np.float16([[9.4]])
    loss, pullback = opsc.vjp(opsc.sigmoid_focal_loss, logit, [1])
    assert_allclose(loss, 0.75 * 9.4, rtol=1e-3)
    assert_allclose(pullback(1.0)[0], 0.75, rtol=3e-3)


@pytest.mark.parametrize("logit", [18, 1000])
def test_focal_loss_with_gamma_0_is_cross_entropy(logit, dtype, isa):
    options = {"gamma": 0, "alpha": 0.5, "reduction": "none"}
    logits, small = dtype([[logit], [logit]]), np.exp(-float(logit))
    loss, pullback = opsc.vjp(opsc.sigmoid_focal_loss, logits, [1, 0], **options)
    assert_allclose(2 * loss[:, 0], [logit, small], rtol=1e-6)
    assert_allclose(2 * pullback(1.0)[0][:, 0], [1, -small], rtol=1e-6)
    loss, pullback = opsc.vjp(opsc.softmax_focal_loss, dtype([[logit, 0]]), [1], **options)
    assert_allclose(2 * loss, [logit], rtol=1e-6)
    assert_allclose(2 * pullback(1.0)[0], [[1, -1]], rtol=1e-6)


def test_precise_pooling_of_a_thin_roi():
    assert_allclose(opsc.prroi_pool(RAMP + 100, [[0, 0.3, 1, 0.3 + 6e-17, 2]], 1), 115.3)
    slopes = opsc.prroi_pool_backward(1.0, RAMP + 100, [[0, 0.3, 1, 0.3 + 1e-8, 2]], 1)[1]
    assert_allclose(slopes, [[0, 0.5, 5, 0.5, 5]], atol=1e-4)


@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 2, -2])
@pytest.mark.parametrize("sampling_ratio", [0, 50])
def test_a_rotated_roi_far_larger_than_a_long_image(angle, sampling_ratio, random):
    arguments = random.random((1, 1, 2, 30)), np.array([[0, 9.2, 3.1, 70, 60, angle]]), 1
    expected = references.roi_align_rotated(*arguments, sampling_ratio=sampling_ratio)
    assert expected.any()
    assert_allclose(opsc.roi_align_rotated(*arguments, sampling_ratio=sampling_ratio), expected)
