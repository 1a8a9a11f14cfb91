import numpy as np
import pytest
from numpy.testing import assert_allclose

import opsc


@pytest.mark.parametrize("psa_type", ["collect", "distribute"])
def test_mmcv_files(data, psa_type, dtype, isa):
    input = np.fromfile(data / "psa_mask/psa_input.bin", np.float32).reshape(4, 16, 8, 8)
    expected = np.fromfile(data / f"psa_mask/psa_output_{psa_type}.bin", np.float32)
    np.testing.assert_array_equal(opsc.psa_mask(input.astype(dtype), psa_type, 4).ravel(), expected)


def test_distribute_is_collect_transposed_on_a_published_shape(random):
    input = random.random((1, 66 * 66, 32, 32), np.float32)
    collected, distributed = (opsc.psa_mask(input, kind, 66).reshape(1024, 1024) for kind in (0, 1))
    assert collected.all()
    np.testing.assert_array_equal(collected.T, distributed)


@pytest.mark.parametrize("batch", [1, 65])
def test_attention_scales_x_by_the_width_and_y_by_the_height(batch, isa):
    ramp = np.add.outer(10.0 * np.arange(6), np.arange(8))  # 10 y + x
    value = np.broadcast_to(ramp.reshape(1, 48, 1, 1), (batch, 48, 1, 1))
    locations = np.broadcast_to([0.5, 0.25], (batch, 1, 1, 1, 1, 2))
    weights = np.ones((batch, 1, 1, 1, 1))
    output = opsc.multi_scale_deformable_attn(value, [[6, 8]], [0], locations, weights)
    assert_allclose(output, np.full((batch, 1, 1), 13.5))
