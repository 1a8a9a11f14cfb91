import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import opsc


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
