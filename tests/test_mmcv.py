"""These pass with mmcv-lite and with the full mmcv."""

import importlib
import inspect
import pickle

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

import opsc.mmcv  # noqa: E402
import opsc.torch  # noqa: E402

MODULES = {
    "PSAMask": ("distribute", (3, 5)),
    "Correlation": (3, 2, 2, 1),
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

    ours, theirs = getattr(opsc.torch, name), getattr(ops, name)
    assert arguments(ours) == arguments(theirs)
    assert repr(sorted(vars(ours(*MODULES[name])).items())) == repr(
        sorted(vars(theirs(*MODULES[name])).items())
    )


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


def test_mmcvs_own_python_runs_on_our_entry_points(ops, random):
    polygons = importlib.import_module("mmcv.ops.diff_iou_rotated")
    boxes = torch.tensor(random.uniform(1, 3, (2, 1, 50, 5)), dtype=torch.float32)
    area, _ = polygons.oriented_box_intersection_2d(*map(polygons.box2corners, boxes))
    expected = ops.box_iou_rotated(*boxes[:, 0], "iof", True) * boxes[0, 0, :, 2:4].prod(1)
    torch.testing.assert_close(area[0], expected, atol=1e-4, rtol=0)

    image = torch.randn(1, 9, 4, 5, requires_grad=True)
    theirs = ops.correlation.CorrelationFunction.apply(image, image, 1, 1, 1, 0)
    ours = opsc.torch.correlation(image, image)
    torch.testing.assert_close(
        *[torch.autograd.grad(o.square().sum(), image) for o in (ours, theirs)]
    )


def test_other_operators_and_devices(ops):
    boxes, elsewhere = torch.tensor([[0, 0, 1, 1.0]]), torch.ones(1, 5, device="meta")
    if hasattr(importlib.import_module("mmcv._ext"), "__file__"):
        assert ops.nms(boxes, torch.ones(1), 0.5)[1].tolist() == [0]
        with pytest.raises(RuntimeError, match="box_iou_rotated_impl"):  # mmcv's own dispatcher
            ops.box_iou_rotated(elsewhere, elsewhere)
    else:
        with pytest.raises(NotImplementedError, match="mmcv's nms is not in opsc"):
            ops.nms(boxes, torch.ones(1), 0.5)
        with pytest.raises(ValueError, match="must be on the CPU"):
            ops.box_iou_rotated(elsewhere, elsewhere)
