"""These pass with mmcv-lite and with the full mmcv."""

import importlib
import inspect
import io
import pickle
import sys

import numpy as np
import pytest
from draw import random_boxes

from opsc.testing import _references as references

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

import opsc.mmcv  # noqa: E402
import opsc.torch  # noqa: E402

MODULES = {
    "PSAMask": ("distribute", (3, 5)),
    "Correlation": (3, 2, 2, 1),
    "RoIAlign": (7, 0.25, 2),
    "RoIPool": ((2, 3),),
    "DeformRoIPool": (3, 0.5),
    "DeformConv2d": (4, 6, (3, 2), 2, 1, 1, 2, 4),
    "ModulatedDeformConv2d": (4, 6, 3, 2, 1, 1, 2, 4),
    "MaskedConv2d": (2, 3, 3),
    "CARAFE": (3, 1, 2),
    "CARAFENaive": (3, 1, 2),
    "SigmoidFocalLoss": (2.0, 0.25, torch.ones(3)),
    "SoftmaxFocalLoss": (2.0, 0.25),
    "RoIAwarePool3d": (4, 9, "avg"),
    "RoIPointPool3d": (7,),
    "Voxelization": ([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 5),
}


@pytest.fixture(scope="module")
def ops():
    opsc.mmcv.install()
    return importlib.import_module("mmcv.ops")


def test_installing_twice_changes_nothing(ops):
    before = ops.nms_rotated, ops.PSAMask.forward
    opsc.mmcv.install()
    assert (ops.nms_rotated, ops.PSAMask.forward) == before
    assert pickle.loads(pickle.dumps(ops.nms_rotated)) is ops.nms_rotated


@pytest.mark.parametrize("name", MODULES)
def test_modules_have_mmcvs_arguments_and_attributes(ops, name):
    def arguments(module):
        return [(p.name, p.default) for p in inspect.signature(module).parameters.values()]

    def attributes(module):
        torch.manual_seed(0)
        return repr(sorted(vars(module(*MODULES[name])).items()))

    ours, theirs = getattr(opsc.torch, name), getattr(ops, name)
    assert arguments(ours) == arguments(theirs)
    assert attributes(ours) == attributes(theirs)


def test_operators_without_a_cpu_kernel_in_mmcv_run(ops):
    first = torch.tensor([[[565, 565, 10, 10, 0.0]]], requires_grad=True)
    iou = ops.diff_iou_rotated_2d(first, torch.tensor([[[565, 565, 10, 8, 0.0]]]))
    iou.backward()
    assert iou.item() == pytest.approx(0.8) and first.grad[0, 0, 3].item() == pytest.approx(-0.08)
    box, point = torch.tensor([[[0, 0, 0, 2, 2, 2, 0.0]]]), torch.tensor([[[0, 0, 1.0]]])
    assert ops.points_in_boxes_part(point, box).tolist() == [[0]]
    assert ops.nms3d(box[0].repeat(2, 1), torch.tensor([1, 2.0]), 0.5).tolist() == [1]
    assert ops.RoIAwarePool3d(1)(box[0], point[0], point[0]).flatten().tolist() == [0, 0, 1]
    assert ops.RoIPointPool3d(1)(point, point, box)[0].flatten().tolist() == [0, 0, 1] * 2
    assert ops.Voxelization([1, 1, 1], [0, 0, 0, 2, 2, 2], 3)(point[0])[1].tolist() == [[1, 0, 0]]
    assert ops.Correlation(max_displacement=0)(box[None], box[None]).sum() == 12


def test_mmcvs_own_python_runs_on_our_entry_points(ops):
    image = torch.randn(1, 9, 4, 5, requires_grad=True)
    theirs = ops.correlation.CorrelationFunction.apply(image, image, 1, 1, 1, 0)
    ours = opsc.torch.correlation(image, image)
    torch.testing.assert_close(
        *[torch.autograd.grad(o.square().sum(), image) for o in (ours, theirs)]
    )


def test_other_entry_points_and_devices(ops):
    extension, elsewhere = importlib.import_module("mmcv._ext"), torch.ones(1, 5, device="meta")
    if hasattr(extension, "__file__"):
        with pytest.raises(RuntimeError, match="box_iou_rotated_impl"):  # mmcv's own dispatcher
            ops.box_iou_rotated(elsewhere, elsewhere)
    else:
        with pytest.raises(NotImplementedError, match="mmcv's upfirdn2d is not in opsc"):
            extension.upfirdn2d()
        with pytest.raises(ValueError, match="must be on the CPU"):
            ops.box_iou_rotated(elsewhere, elsewhere)


def test_a_gradient_known_to_be_zero_reaches_the_entry_points(ops):
    image = torch.randn(1, 9, 4, 5, requires_grad=True)
    ops.correlation.CorrelationFunction.apply(image, image, 1, 1, 1, 0).sgn().sum().backward()
    assert not image.grad.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_oriented_box_intersection_has_the_exact_area_and_its_gradient(ops, dtype, random):
    module = importlib.import_module("mmcv.ops.diff_iou_rotated")

    def areas(boxes):
        return module.oriented_box_intersection_2d(*map(module.box2corners, boxes))

    same = torch.tensor([38, 120, 1.3, 20, 50], dtype=dtype).expand(2, 1, 1, 5)
    area, polygon = areas(same)
    assert area.item() == pytest.approx(26, rel=1e-5) and area.dtype == dtype
    assert polygon.shape == (1, 1, 9, 2)

    boxes = random_boxes(random, (2, 1, 30))
    boxes[0, 0, 0, 2:4] = 0
    leaf = torch.tensor(boxes, dtype=dtype, requires_grad=True)
    area, _ = areas(leaf)
    area.sum().backward()
    expected = references.rotated_iou_loss(*boxes, "area")
    np.testing.assert_allclose(area.detach(), expected, atol=1e-4)
    expected = references.rotated_iou_loss_backward(np.ones((1, 30)), *boxes, "area")
    np.testing.assert_allclose(leaf.grad, expected, atol=1e-3)


def test_batched_nms_compares_labels(ops):
    def kept(boxes, labels, **options):
        scores = -torch.arange(len(boxes)).to(boxes)
        config = {"type": "nms_rotated", "iou_threshold": 0.5, **options}
        dets, keep = ops.batched_nms(boxes, scores, torch.tensor(labels), config)
        assert dets.shape == (len(keep), 6) and torch.equal(dets[:, 5], scores[keep])
        return keep.tolist()

    apart = torch.tensor([[-15, -15, 4, 2, 0], [-30, -30, 4, 2, 0], [10, 10, 4, 2, 0.0]])
    assert kept(apart, [0, 1, 0]) == [0, 1, 2]
    assert kept(apart, [0, 1, 0], split_thr=2, max_num=2) == [0, 1]
    assert kept(apart[:0], []) == [] and kept(apart, [7]) == [0, 1, 2]
    twins = torch.tensor([[3500, 3500, 40, 20, 0.0]] * 2).half()
    assert kept(twins, [19, 19]) == kept(twins, [18, 19], class_agnostic=True) == [0]
    assert kept(twins, [18, 19]) == [0, 1]
    assert ops.batched_nms(apart, torch.arange(3.0), None, None)[1].tolist() == [2, 1, 0]


@pytest.mark.parametrize("cells", [312.5, 313.5, 312.6])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_voxel_indices_fill_the_modules_grid_and_no_more(ops, cells, dtype):
    points = torch.zeros(1300, 3, dtype=dtype)
    points[:, 0] = torch.arange(1300) / 8
    for max_points in (5, -1):
        module = ops.Voxelization([0.5, 1, 1], [0, 0, 0, cells / 2, 1, 1], max_points)
        coors = module(points) if max_points < 0 else module(points)[1]
        assert coors[:, 2].max() == module.grid_size[0] - 1


def test_the_extension_voxelizes(ops, random):
    extension = importlib.import_module("mmcv._ext")
    points, grid = (
        random.uniform(-1, 5, (99, 4)).astype(np.float32),
        ([1, 2, 4], [0, 0, 0, 4, 4, 4]),
    )
    given = [torch.tensor(values, dtype=torch.float32) for values in (points, *grid)]
    coors = torch.zeros(99, 3, dtype=torch.int32)
    extension.dynamic_voxelize_forward(*given, coors, NDim=3)
    np.testing.assert_array_equal(coors, references.voxelization(points, *grid, -1))

    buffers = [torch.zeros(10, 3, 4), torch.zeros(10, 3).int(), torch.zeros(10).int()]
    count, options = torch.tensor(0), {"max_points": 3, "NDim": 3, "deterministic": False}
    with pytest.raises(ValueError, match="num_points_per_voxel"):
        extension.hard_voxelize_forward(
            *given, *buffers[:2], count, count, max_voxels=10, **options
        )
    assert not buffers[0].any()
    extension.hard_voxelize_forward(*given, *buffers, count, max_voxels=10, **options)
    for buffer, expected in zip(buffers, references.voxelization(points, *grid, 3)):
        np.testing.assert_array_equal(buffer[:count], expected)


@pytest.mark.parametrize("columns", [6, 7])
def test_columns_after_the_box_are_ignored(ops, columns):
    dets = torch.tensor([[0, 0, 2, 2, 0, 0.9, 7], [0, 0, 2, 1, 0, 0.8, 7]])[:, :columns]
    assert ops.box_iou_rotated(dets, dets[:1, :5]).tolist() == [[1], [0.5]]
    kept, keep = ops.nms_rotated(dets, dets[:, 5], 0.3)
    assert keep.tolist() == [0] and torch.equal(kept, dets[:1, [*range(columns), 5]])
    config = {"type": "nms_rotated", "iou_threshold": 0.3}
    assert torch.equal(ops.batched_nms(dets, dets[:, 5], torch.zeros(2).long(), config)[0], kept)


def test_tensors_as_options_and_no_boxes(ops):
    boxes, scores, none = torch.ones(2, 7), torch.ones(2), torch.zeros(0)
    for threshold, kept in [(torch.tensor(0.5), 1), (torch.tensor([0.5]), 1), (np.inf, 2)]:
        assert len(ops.nms_rotated(boxes[:, :5], scores, threshold)[1]) == kept
        assert len(ops.nms3d(boxes, scores, threshold)) == kept
    assert ops.box_iou_rotated(none, boxes[:, :5]).shape == (0, 2)
    assert ops.box_iou_rotated(boxes[:, :5], torch.zeros(0, 4)).shape == (2, 0)
    assert ops.boxes_overlap_bev(none, boxes).shape == (0, 2)
    assert [len(part) for part in ops.nms_rotated(none, scores, 0.5)] == [0, 0]

    points, size, limits = boxes[:, :4], torch.ones(3), torch.tensor([0, 0, 0, 2, 2, 2])
    assert ops.voxelization(points, list(size), limits, torch.tensor(3))[2].tolist() == [2]
    assert ops.voxelization(points, [1, 1, 4], limits, 3)[1].tolist() == [[0, 1, 1]]
    assert ops.Voxelization(size, limits, -1, None)(points).tolist() == [[1, 1, 1]] * 2
    assert opsc.torch.Voxelization(size, limits, 3, None)(points)[2].tolist() == [2]
    assert ops.PSAMask("collect", torch.tensor([1, 1]))(boxes[None, None]).sum() == 14


@pytest.mark.skipif(sys.platform == "win32", reason="mmengine asks MSVC for its version")
def test_collect_env(ops):
    assert importlib.import_module("mmcv.utils").collect_env()["MMCV Compiler"]


def test_psa_mask_exports_to_onnx(ops):
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    legacy = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    torch.onnx.export(ops.PSAMask("collect", (3, 3)), torch.ones(1, 9, 2, 2), file, **legacy)
    (node,) = onnx.load_from_string(file.getvalue()).graph.node
    assert (node.domain, node.op_type) == ("mmcv", "MMCVPSAMask")


@pytest.mark.native
def test_lazy_modules_stay_unloaded(python, tmp_path):
    (tmp_path / "lazy.py").write_text("print('loaded')")
    script = """
import contextlib, importlib.util, sys, opsc.mmcv
# PyTorch and mmengine themselves look into every module as they define operators and registries.
import mmcv.cnn, opsc.torch
with contextlib.suppress(ImportError):
    import torchvision
spec = importlib.util.find_spec("lazy")
spec.loader = importlib.util.LazyLoader(spec.loader)
sys.modules["lazy"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["lazy"])
opsc.mmcv.install()
print("installed")
"""
    assert python("-c", script) == "installed\n"


@pytest.mark.parametrize("criterion", [-1, 0, 1, 2])
def test_kitti_overlaps(ops, criterion, random):
    from opsc.compat._stand_ins.rotate_iou import rotate_iou_gpu_eval

    boxes, queries = random_boxes(random, 4), random_boxes(random, 6)
    mirrored = [1, 1, 1, 1, -1]
    area = references.rotated_iou_loss((boxes * mirrored)[:, None], queries * mirrored, "area")
    own, other = boxes[:, 2:4].prod(1)[:, None], queries[:, 2:4].prod(1)
    divisor = {-1: own + other - area, 0: other, 1: own, 2: 1}[criterion]
    np.testing.assert_allclose(rotate_iou_gpu_eval(boxes, queries, criterion), area / divisor, 1e-6)
    assert rotate_iou_gpu_eval(boxes, queries[:0], criterion).shape == (4, 0)
