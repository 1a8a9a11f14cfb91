import numpy as np
import pytest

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
