"""opsc.testing on candidates that run on a GPU."""

import pytest
from on_gpu import cupy, every_device

import opsc
from opsc.testing import check


@every_device
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_cupy(device, dtype):
    def backward(grad, features, indices):
        assert {a.device.id for a in (grad, features, indices)} == {device, cupy.cuda.Device().id}
        assert grad.dtype == features.dtype == dtype
        return opsc.gather_points_backward(grad, features, indices)

    options = {"framework": "cupy", "device": device, "dtype": dtype}
    check(opsc.gather_points, opsc.gather_points, backward=backward, **options)
    with pytest.raises(AssertionError, match="'259 boxes'"):
        check(lambda b, s, *a, **k: opsc.nms(b[:32], s[:32], *a, **k), opsc.nms, **options)


@every_device
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_pytorch(device, dtype):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    import opsc.torch

    def attend(*tensors):
        assert {t.device.index for t in tensors} == {device, torch.cuda.current_device()}
        return opsc.torch.multi_scale_deformable_attn(*tensors)

    options = {"framework": "torch", "device": f"cuda:{device}", "dtype": dtype}
    check(attend, opsc.multi_scale_deformable_attn, **options)
