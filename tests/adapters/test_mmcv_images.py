"""mmcv's operators for image detectors, after install(). With mmcv-lite and with the full mmcv."""

import importlib
import io

import numpy as np
import pytest
from cases import as_tuple, assert_matches
from records import RECORDS

from opsc.testing import _references as references

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

import opsc.mmcv  # noqa: E402
import opsc.torch  # noqa: E402


@pytest.fixture(scope="module")
def ops():
    opsc.mmcv.install()
    return importlib.import_module("mmcv.ops")


def _through_the_extension(ops, value, *arrays):
    return ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply(value, *arrays, 64)


def _masked(ops, input, mask, weight, bias, **options):
    if bias is None:
        return None
    module = ops.MaskedConv2d(input.shape[1], len(weight), weight.shape[2:], **options).double()
    module.load_state_dict({"weight": weight, "bias": bias})
    return module(input, mask)


def _by_module(name):
    def run(ops, input, target, weight=None, **options):
        return getattr(ops, name)(weight=weight, **options)(input, target)

    return run


def _function(name):
    return lambda ops, *arrays: getattr(ops, name)(*arrays)


def _layer(name):
    return lambda ops, *arrays, **options: getattr(ops, name)(**options)(*arrays)


# Each record's way into mmcv where mmcv has a CPU kernel, and these for the rest.
WAYS = [(record.name, record.mmcv) for record in RECORDS.values() if record.mmcv] + [
    ("multi_scale_deformable_attn", _through_the_extension),
    ("masked_conv2d", _masked),
    ("sigmoid_focal_loss", _by_module("SigmoidFocalLoss")),
    ("softmax_focal_loss", _by_module("SoftmaxFocalLoss")),
    ("roi_pool", _layer("RoIPool")),
    ("prroi_pool", _layer("PrRoIPool")),
    ("border_align", _layer("BorderAlign")),
    ("tin_shift", _layer("TINShift")),
    ("deform_roi_pool", _layer("DeformRoIPool")),
    ("riroi_align_rotated", _layer("RiRoIAlignRotated")),
    *[(name, _function(name)) for name in ("convex_iou", "convex_giou", "min_area_polygons")],
    ("points_in_polygons", lambda ops, *tensors: ops.points_in_polygons(*tensors) == 1.0),
    ("nms_quadri", RECORDS["nms_quadri"].in_torch),
    ("carafe", _layer("CARAFE")),
    ("carafe", _layer("CARAFENaive")),
]


@pytest.mark.parametrize(("name", "way"), WAYS, ids=[name for name, _ in WAYS])
def test_mmcvs_own_names_give_the_references_results(ops, name, way):
    compared = 0
    for case in (case for case in RECORDS[name].cases if case.mmcvs_options is not None):
        wanted = set(case.record.gradients) - set(case.record.constant_in_mmcv)
        tensors = [torch.tensor(a, requires_grad=k in wanted) for k, a in case.arrays.items()]
        if (results := way(ops, *tensors, **case.mmcvs_options)) is None:
            continue
        results = as_tuple(results)
        # The full mmcv differentiates its own overlaps, and takes the other slope at a kink.
        if results[0].requires_grad and not (case.is_kinked and name == "bbox_overlaps"):
            leaves = [tensor for tensor in tensors if tensor.requires_grad]
            results += torch.autograd.grad(results[0], leaves, torch.tensor(case.grad))
        arrays = [result.detach().numpy() for result in results]
        assert_matches(arrays, case.expected[: len(arrays)], np.float64)
        compared += 1
    assert compared


def test_gradients_that_mmcv_lacks_stay_away(ops):
    logits, weight = torch.ones(2, 3, requires_grad=True), torch.ones(3, requires_grad=True)
    for loss in (ops.sigmoid_focal_loss, ops.softmax_focal_loss):
        loss(logits, torch.tensor([0, 2]), 2.0, 0.25, weight).backward()
    ops.three_interpolate(
        logits[None], torch.zeros(1, 1, 3).int(), weight[None, None]
    ).sum().backward()
    assert logits.grad.any() and weight.grad is None


def test_oversized_offsets_are_read_as_dyhead_reads_them(ops, random):
    arrays = [
        random.standard_normal(s) for s in [(2, 2, 3, 4), (2, 18, 5, 7), (2, 9, 5, 7), (3, 2, 3, 3)]
    ]
    input, offset, mask, weight = (torch.tensor(array, requires_grad=True) for array in arrays)
    for i, channels in ((1, 18), (2, 9)):
        arrays[i] = arrays[i].reshape(2, -1)[:, : channels * 12].reshape(2, channels, 3, 4)
    output = ops.modulated_deform_conv2d(input, offset, mask, weight, None, 1, 1)
    np.testing.assert_allclose(
        output.detach(), references.modulated_deform_conv2d(*arrays, padding=1)
    )
    output.sum().backward()
    assert offset.grad.flatten(1)[:, :216].any() and not offset.grad.flatten(1)[:, 216:].any()
    with pytest.raises(ValueError, match="offset must have shape"):
        opsc.torch.modulated_deform_conv2d(input, offset, mask, weight, padding=1)
    with pytest.raises(ValueError, match="offset must have shape"):
        ops.modulated_deform_conv2d(input, offset[:, :2], mask, weight, None, 1, 1)


@pytest.mark.parametrize("name", ["DeformConv2dPack", "ModulatedDeformConv2dPack"])
def test_an_untrained_pack_is_a_convolution_on_any_batch_and_a_tiny_map(ops, name):
    layer, image = getattr(ops, name)(4, 6, (3, 5), padding=(1, 2)), torch.randn(33, 4, 2, 2)
    expected = torch.nn.functional.conv2d(image, layer.weight, padding=(1, 2))
    torch.testing.assert_close(layer(image), expected * (0.5 if "Modulated" in name else 1))


def test_the_attention_module_runs_on_the_kernel(ops, monkeypatch):
    monkeypatch.delattr(torch.nn.functional, "grid_sample")
    layer, tokens = (
        ops.MultiScaleDeformableAttention(8, 2, 2, 3, batch_first=True),
        torch.randn(3, 8, 8),
    )
    output = layer(
        tokens,
        reference_points=torch.rand(3, 8, 2, 2),
        spatial_shapes=torch.tensor([[2, 3], [1, 2]]),
    )
    output.square().sum().backward()
    assert layer.sampling_offsets.weight.grad.any() and layer.attention_weights.weight.grad.any()


def test_the_autograd_classes_follow_and_their_subclasses_do_not(ops):
    function = importlib.import_module("mmcv.ops.roi_pool").RoIPoolFunction
    image, rois = torch.ones(1, 1, 2, 2), torch.zeros(1, 5)
    assert function.apply(image, rois, 1).item() == 1
    own = type("Own", (function,), {"forward": staticmethod(lambda ctx, x: 2 * x)})
    assert own.apply(image).sum() == 8


def test_roi_align_exports_to_onnx(ops):
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    legacy = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    inputs = torch.ones(1, 2, 4, 4), torch.zeros(1, 5)
    torch.onnx.export(ops.RoIAlign(2), inputs, file, opset_version=11, **legacy)
    assert onnx.load_from_string(file.getvalue()).graph.node[-1].op_type == "RoiAlign"


@pytest.mark.parametrize("way", ["mmcv", "opsc.torch"])
def test_suppression_in_mmcvs_form(ops, way):
    ops = ops if way == "mmcv" else opsc.torch
    boxes = torch.tensor([[-9, -9, -5, -5], [-9, -9, -5, -7], [0, 0, 2, 2], [-9, -9, -5, -5.0]])
    scores, labels = torch.tensor([0.5, 0.75, 0.25, 0.125]), torch.tensor([0, 0, 1, 1])
    dets, keep = ops.nms(boxes, scores, 0.4)
    assert keep.tolist() == [1, 2] and dets[0].tolist() == [-9, -9, -5, -7, 0.75]
    assert ops.nms(boxes, scores, 0.5, score_threshold=0.25)[1].tolist() == [1, 0]
    assert ops.nms(boxes, scores, 0.5, max_num=1)[1].tolist() == [1]
    groups = ops.nms_match(torch.cat([boxes, scores[:, None]], 1), 0.5)
    assert [group.tolist() for group in groups] == [[1, 0, 3], [2]]

    def batched(config, count=4):
        dets, keep = ops.batched_nms(boxes[:count], scores[:count], labels[:count], config)
        assert torch.equal(dets[:, :4], boxes[keep])
        return dict(zip(keep.tolist(), dets[:, 4].tolist()))

    assert list(batched({"iou_threshold": 0.4})) == [1, 2, 3]
    assert list(batched({"iou_threshold": 0.4, "score_threshold": 0.2})) == [1, 2]
    assert list(batched({"iou_threshold": 0.4, "class_agnostic": True})) == [1, 2]
    assert list(batched(None)) == [1, 0, 2, 3] and batched({"iou_threshold": 0.4}, 0) == {}
    for split in (2, 10):
        soft = {"type": "soft_nms", "split_thr": split}
        assert batched(soft) == {1: 0.75, 0: 0.25, 2: 0.25, 3: 0.125}


def test_numpy_boxes_and_old_option_names(ops):
    boxes, scores = np.float32([[0, 0, 4, 4], [0, 0, 4, 2]]), np.float32([0.5, 0.75])
    assert ops.nms(boxes, scores, 0.4)[1].tolist() == [1]
    assert ops.soft_nms(boxes, scores)[0][:, 4].tolist() == [0.75, 0.25]
    tensors = torch.tensor(boxes), torch.tensor(scores), torch.zeros(2)
    assert ops.batched_nms(*tensors, {"type": ops.nms, "iou_thr": 0.4})[1].tolist() == [1]


def test_quadrilaterals_may_carry_a_score_as_the_dota_metric_passes_them(ops):
    scored = torch.tensor([[0, 0, 2, 0, 2, 2, 0, 2, 0.9], [0, 0, 2, 0, 2, 1, 0, 1, 0.3]])
    assert ops.box_iou_quadri(scored, scored[:1, :8]).tolist() == [[1], [0.5]]
    assert ops.nms_quadri(scored, scored[:, 8], 0.4)[1].tolist() == [0]
