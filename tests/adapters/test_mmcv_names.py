"""Every name in mmcv.ops.__all__, after install(). The other suites check the values closely."""

import importlib
import sys

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

from mmcv_calls import CALLS, WITHOUT_FLOAT16, results_of  # noqa: E402

import opsc.mmcv  # noqa: E402


@pytest.fixture(scope="module")
def ops():
    opsc.mmcv.install()
    return importlib.import_module("mmcv.ops")


# By version. The fork 2.3 asks a tensor for `is_musa`, and mmcv 1 does not convert dtypes here.
BROKEN = {
    "1.6": {"upfirdn2d"},
    "1.7": {"upfirdn2d", "PointsSampler"},
    "2.3": {"FusedBiasLeakyReLU", "fused_bias_leakyrelu"},
}


def test_no_name_is_left_out(ops):
    assert set(ops.__all__) - set(CALLS) <= {"get_onnxruntime_op_path", "line_nms"}


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("name", CALLS)
def test_every_name_runs_and_agrees_in_every_dtype(ops, name):
    if not hasattr(ops, name):
        pytest.skip("an older mmcv lacks it")
    if name in BROKEN.get(sys.modules["mmcv"].__version__[:3], ()):
        pytest.skip("a newer or an older mmcv's own Python fails on this call")
    exact = results_of(ops, name, torch.float64)
    assert any(result.any() for result in exact)
    for dtype, tolerance in [(torch.float32, 1e-5), (torch.float16, 1e-2)]:
        if dtype == torch.float16 and name in WITHOUT_FLOAT16:
            continue
        try:
            results = results_of(ops, name, dtype)
        except RuntimeError as error:
            if "not implemented for" in str(error) and torch.__version__ < "2.2":
                pytest.skip("an older PyTorch lacks its own float16 kernel")
            raise
        for result, wanted in zip(results, exact, strict=True):
            allowed = tolerance * max(wanted.abs().max(), 1)
            torch.testing.assert_close(result, wanted, rtol=0, atol=allowed)


def test_upfirdn2d_keeps_the_arguments_of_its_version(ops):
    assert ops.upfirdn2d(torch.ones(1, 1, 4, 4), torch.ones(2, 2)).shape == (1, 1, 3, 3)


@pytest.mark.parametrize("name", ["nms3d", "nms3d_normal"])
def test_the_extensions_3d_nms_takes_ranked_boxes(ops, name):
    boxes = torch.tensor([[x, 0, 0, 2, 2, 2, 0] for x in (0, 0.1, 9)])
    keep, count = torch.zeros(3, dtype=torch.long), torch.tensor(0)
    function = getattr(sys.modules["mmcv._ext"], f"iou3d_{name}_forward")
    function(boxes, keep, count, nms_overlap_thresh=0.5)
    assert keep[:count].tolist() == [0, 2]


def test_the_extensions_overlap_of_footprints(ops):
    boxes, areas = torch.tensor([[x, 0, 0, 2, 2, 2, 0.0] for x in (0, 1)]), torch.zeros(2, 2)
    sys.modules["mmcv._ext"].iou3d_boxes_overlap_bev_forward(boxes, boxes, areas)
    assert areas.tolist() == [[4, 2], [2, 4]]
