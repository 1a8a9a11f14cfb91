"""mmcv.ops gives on CUDA tensors what it gives on the CPU."""

import importlib
import os
import sys
from pathlib import Path

import pytest
from cases import ROOT

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)

from mmcv_calls import CALLS, results_of  # noqa: E402

import opsc.mmcv  # noqa: E402

ON_KERNELS = """
Correlation PSAMask RoIAwarePool3d diff_iou_rotated_2d diff_iou_rotated_3d RoIAlign roi_align
RoIAlignRotated roi_align_rotated nms batched_nms nms_rotated nms3d nms3d_normal nms_bev
bbox_overlaps box_iou_rotated boxes_iou3d boxes_iou_bev boxes_overlap_bev DeformConv2d
DeformConv2dPack deform_conv2d ModulatedDeformConv2d ModulatedDeformConv2dPack
modulated_deform_conv2d MultiScaleDeformableAttention multi_scale_deform_attn SigmoidFocalLoss
SoftmaxFocalLoss sigmoid_focal_loss softmax_focal_loss grouping_operation three_interpolate
Voxelization voxelization DynamicScatter dynamic_scatter RoIPointPool3d QueryAndGroup
furthest_point_sample ball_query knn three_nn chamfer_distance gather_points
""".split()  # noqa: SIM905
ON_KERNELS += [name for name in CALLS if name.startswith(("Sparse", "SubM", "points_in_boxes"))]
assert set(ON_KERNELS) <= set(CALLS), set(ON_KERNELS) - set(CALLS)


@pytest.fixture
def ops():
    pytest.importorskip("mmcv")
    opsc.mmcv.install(gpu=True)
    torch.backends.cudnn.allow_tf32 = False
    return importlib.import_module("mmcv.ops")


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("name", CALLS)
def test_every_name_of_mmcv(ops, name, monkeypatch):
    if not hasattr(ops, name):
        pytest.skip("an older mmcv lacks it")
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0" if name in ON_KERNELS else "1")
    found, expected = (results_of(ops, name, torch.float32, device) for device in ("cuda", "cpu"))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_batched_nms_takes_its_classes_from_the_cpu(ops):
    boxes, scores = torch.tensor([[0.0, 0, 1, 1]] * 3).cuda(), torch.ones(3).cuda()
    keep = ops.batched_nms(boxes, scores, torch.tensor([0, 0, 1]), {"iou_threshold": 0.5})[1]
    assert keep.is_cuda and keep.tolist() == [0, 2]


def test_mmcvs_kernels_ignore_cudas_autocast(ops):
    image = torch.ones(1, 4, 3, 3, dtype=torch.float16, device="cuda")
    with torch.autocast("cuda"):
        assert ops.PSAMask("collect", (2, 2))(image).dtype == torch.float16
        assert opsc.torch.PSAMask("collect", (2, 2))(image).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("mode", [0, 1])
def test_mmcvs_own_pooling_gets_its_tables_back(ops, mode, dtype, monkeypatch):
    """Without them, the gradient would silently go to the first point."""
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0")
    roi, points = torch.tensor([[0.0, 0, 0, 4, 4, 4, 0]]).cuda(), torch.ones(2, 3).cuda()
    features = torch.tensor([[1.0], [2.0]], dtype=dtype, device="cuda", requires_grad=True)
    ops.roiaware_pool3d.RoIAwarePool3dFunction.apply(roi, points, features, 1, 9, mode).backward(
        torch.ones(1, 1, 1, 1, 1, dtype=dtype, device="cuda")
    )
    assert features.grad.flatten().tolist() == [[0, 1], [0.5, 0.5]][mode]


def test_mmcvs_own_functions_reach_the_kernels(ops, monkeypatch):
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0")
    image = torch.randn(1, 9, 4, 5, device="cuda", requires_grad=True)
    theirs = ops.correlation.CorrelationFunction.apply(image, image, 1, 1, 1, 0)
    ours = opsc.torch.correlation(image, image)
    torch.testing.assert_close(
        *[torch.autograd.grad(o.square().sum(), image) for o in (ours, theirs)]
    )
    module = importlib.import_module("mmcv.ops.diff_iou_rotated")
    corners = module.box2corners(torch.tensor([[[0.0, 0, 2, 2, 0]], [[1, 1, 2, 2, 0.1]]]))
    found = module.oriented_box_intersection_2d(corners[:1].cuda(), corners[1:].cuda())
    expected = module.oriented_box_intersection_2d(corners[:1], corners[1:])
    torch.testing.assert_close(found, expected, check_device=False)


def test_a_sparse_network_waits_only_to_find_its_tables(ops, driver):
    network = ops.SparseSequential(
        *[ops.SubMConv2d(4, 4, 3, indice_key="same") for _ in range(3)],
        ops.SparseConv2d(4, 4, 3, 2),
    ).cuda()
    sites = torch.tensor([[0, y, y // 2] for y in range(8)]).int().cuda()
    features = torch.ones(8, 4, device="cuda", requires_grad=True)
    with driver.events() as events:
        network(ops.SparseConvTensor(features, sites, [8, 8], 1)).dense().sum().backward()
    assert (events["wait"], events["upload"], events["download"]) == (3, 0, 0)
    assert events["move_channels_f32_gpu"] == 2 and features.grad.any()


@pytest.mark.parametrize(("narrow", "kernel"), [(torch.float16, "f16"), (torch.bfloat16, "bf16")])
def test_under_autocast_the_layers_store_halves(ops, narrow, kernel, driver):
    attention = ops.MultiScaleDeformableAttention(16, 2, 1, 3, dropout=0, batch_first=True).cuda()
    convolution = ops.ModulatedDeformConv2dPack(16, 16, 3, padding=1).cuda()
    sizes, rois = torch.tensor([[4, 5]]).cuda(), torch.tensor([[0.0, 1, 1, 4, 3]]).cuda()
    image, places = torch.randn(1, 16, 4, 5).cuda().requires_grad_(), torch.rand(1, 20, 1, 2).cuda()

    def step(is_narrow):
        with torch.autocast("cuda", narrow, is_narrow):
            features = convolution(image)
            levels = {"spatial_shapes": sizes, "level_start_index": 0 * sizes[:, 0]}
            attended = attention(features.flatten(2).mT, reference_points=places, **levels)
            output = ops.roi_align(attended.mT.reshape(image.shape), rois, 2)
        return output.float(), *torch.autograd.grad(output.sum(), image)

    with driver.events() as events:
        found = step(True)
    for name in ("sample_packets", "attend", "differentiate_points", "spread_to_tiles"):
        assert events[f"{name}_{kernel}_gpu"] == 1
    for result, wide in zip(found, step(False)):
        assert (result - wide).abs().max() < 4 * torch.finfo(narrow).eps * wide.abs().max()


FULL_MMCV = """
import pretend_cuda, sys, torch
import opsc.mmcv
if sys.argv[1:]:
    opsc.mmcv.install()
    opsc.mmcv.install(gpu=sys.argv[1] == "gpu")
import mmcv.ops
image = torch.ones(1, 1, 1, 1)
for given in (image, image.cuda()):
    print("opsc" if mmcv.ops.PSAMask("collect", (1, 1))(given).sum() else "mmcv", end=" ")
"""


@pytest.mark.native
@pytest.mark.parametrize(
    ("cuda", "launcher", "argument", "expected"),
    [
        ("12.8", [], ["plain"], "mmcv"),
        ("12.8", [], ["gpu"], "opsc"),
        ("not available", [], ["plain"], "opsc"),
        ("12.8", ["-m", "opsc.mmcv"], [], "mmcv"),
        ("12.8", ["-m", "opsc.mmcv", "--gpu"], [], "opsc"),
        ("12.8", ["-m", "opsc", "run", "--gpu"], [], "opsc"),
    ],
)
def test_a_full_mmcv_keeps_cuda_unless_asked(
    cuda, launcher, argument, expected, driver, python, tmp_path
):
    """mmcv-lite is given an extension, whose functions leave their buffers as zeros."""
    package = tmp_path / "mmcv"
    package.mkdir()
    for part in Path(pytest.importorskip("mmcv").__path__[0]).iterdir():
        (package / part.name).symlink_to(part)
    (package / "_ext.py").write_text(
        f"def get_compiling_cuda_version(): return {cuda!r}\n"
        "def __getattr__(name): return lambda *args, **kwargs: None\n"
    )
    printed = python(
        *launcher,
        "-c",
        FULL_MMCV,
        *argument,
        PYTHONPATH=os.pathsep.join([f"{ROOT}/tests", *sys.path]),
    )
    assert printed == f"opsc {expected} "
