"""Exporters, tracers and the compiler, on opsc.torch and after install()."""

import importlib
import io
import pickle

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

import mmcv_conditions as conditions  # noqa: E402

import opsc.mmcv  # noqa: E402
import opsc.torch  # noqa: E402

needs_a_compiler = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="an older PyTorch lacks this exporter and compiler"
)
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def installed():
    opsc.mmcv.install()
    return importlib.import_module("mmcv.ops")


@pytest.fixture(params=["mmcv.ops", "opsc.torch"])
def ops(request, installed):
    return importlib.import_module(request.param)


def detections(count):
    """Crowded, with negative coordinates and scores, ties and an inverted box."""
    corners = 8 * torch.randn(count, 2)
    boxes = torch.cat([corners, corners + 4 + 16 * torch.rand(count, 2)], 1)
    boxes[1:2] = boxes[:1, [2, 3, 0, 1]]
    return boxes, torch.randn(count).round(decimals=1), torch.randint(3, (count,))


def regions(count):
    boxes = detections(count + 2)[0][2:] + 8
    return torch.randn(2, 3, 9, 12), torch.cat([torch.randint(2, (count, 1)), boxes], 1)


def convolution(count):
    shapes = [(count, 4, 5, 6), (count, 24, 3, 6), (count, 12, 3, 6)]
    return tuple(map(torch.randn, shapes))


WEIGHT, BIAS = torch.linspace(-1, 1, 72).reshape(6, 2, 3, 2), torch.arange(6.0)
WINDOW = (2, 1), 1, (1, 2), 2, 2
HALF = {"iou_threshold": 0.4}
STANDARD = {
    "nms": (detections, lambda ops, b, s, _: ops.nms(b, s, 0.3)),
    "nms with options": (detections, lambda ops, b, s, _: ops.nms(b, s, 0.5, 1, 0.25, 9)),
    "batched_nms": (detections, lambda ops, *a: ops.batched_nms(*a, HALF)),
    "agnostic": (detections, lambda ops, *a: ops.batched_nms(*a, HALF | {"max_num": 7}, True)),
    "split": (detections, lambda ops, *a: ops.batched_nms(*a, HALF | {"split_thr": 99}, True)),
    "roi_align": (regions, lambda ops, *a: ops.roi_align(*a, (2, 3), 0.5)),
    "flattened": (regions, lambda ops, *a: (y := ops.roi_align(*a, 2)).view(y.shape[0], -1)),
    "unaligned": (regions, lambda ops, *a: ops.RoIAlign(2, 0.25, 2, aligned=False)(*a)),
    "deform_conv2d": (convolution, lambda ops, x, o, _: ops.deform_conv2d(x, o, WEIGHT, *WINDOW)),
    "modulated": (
        convolution,
        lambda ops, *a: ops.modulated_deform_conv2d(*a, WEIGHT, BIAS, *WINDOW),
    ),
    "no bias": (
        convolution,
        lambda ops, *a: ops.modulated_deform_conv2d(*a, WEIGHT, None, *WINDOW),
    ),
}
NODES = {detections: "NonMaxSuppression", regions: "RoiAlign", convolution: "DeformConv"}


def as_module(function, *arguments):
    return conditions.OfTensors(function, arguments).eval()


def agrees_in_onnxruntime(model, call, make):
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    assert NODES[make] in [node.op_type for node in model.graph.node]
    for count in (40, 1, 150) + (0,) * (make is detections):
        given = make(count)
        feed = {node.name: given[int(node.name[1:])].numpy() for node in session.get_inputs()}
        results = tuple(map(torch.from_numpy, session.run(None, feed)))
        torch.testing.assert_close(results, call(*given), atol=1e-4, rtol=1e-4)


@needs_a_compiler
@pytest.mark.parametrize("name", STANDARD)
def test_the_default_exporter_gives_standard_nodes(ops, name):
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    make, function = STANDARD[name]
    given, rows = make(12), {0: torch.export.Dim.DYNAMIC}
    call = as_module(function, ops, *given)
    shapes = (None, rows) if make is regions else (rows,) * 3
    names = conditions.input_names(given)
    program = torch.onnx.export(call, given, input_names=names, dynamic_shapes=(shapes,))
    agrees_in_onnxruntime(program.model_proto, call, make)


def older_export(call, given, **options):
    file, names = io.BytesIO(), conditions.input_names(given)
    axes = {name: {0: f"rows of {name}"} for name in names}
    options |= {"input_names": names, "dynamic_axes": axes, **conditions.LEGACY}
    torch.onnx.export(call, given, file, **options)
    return pytest.importorskip("onnx").load_from_string(file.getvalue())


@pytest.mark.parametrize("name", [n for n in STANDARD if STANDARD[n][0] is detections])
@pytest.mark.parametrize("opset", [11, 17])
def test_the_older_exporter_suppresses(ops, name, opset):
    torch.manual_seed(0)
    given = detections(12)
    call = as_module(STANDARD[name][1], ops, *given)
    agrees_in_onnxruntime(older_export(call, given, opset_version=opset), call, detections)


def pairs(corner, dtype):
    """5-pixel boxes at an IoU of 0.565, which one of two survives, and at 0.47, which both do."""
    starts = torch.tensor([[0, 0], [1.39, 0], [0, 20], [1.8, 20]], dtype=torch.float64) + corner
    return torch.cat([starts, starts + 5], 1).to(dtype)


def with_a_stray(boxes):
    return torch.cat([boxes, boxes.new_tensor([[-1e9, -1e9, -9e8, -9e8]])])


FALLING = torch.tensor([0.9, 0.8, 0.7, 0.6, 0.5])
HARD_TO_ROUND = {
    "large labels": (with_a_stray(pairs(0, torch.float32)), FALLING, torch.full([5], 13000)),
    "close labels": (pairs(0, torch.float32), FALLING[:4], 2**40 + torch.tensor([0, 1, 1, 1])),
    "fractions": (pairs(0, torch.float32), FALLING[:4], torch.tensor([0.5, 0.501, 0.5, 0.5])),
    "far boxes": (with_a_stray(pairs(5e7, torch.float64)), FALLING, None),
    "far integers": ((10 * pairs(5e9, torch.float64)).long(), FALLING[:4], torch.ones(4).int()),
    "close scores": (pairs(0, torch.float32), 1 + 1e-12 * torch.arange(4).double(), None),
    "lowest scores": (pairs(0, torch.float32), torch.full([4], -torch.inf), torch.ones(4).long()),
}
both_exporters = pytest.mark.parametrize(
    "is_older", [True, pytest.param(False, marks=needs_a_compiler)]
)


def in_onnxruntime(call, given, is_older):
    names = conditions.input_names(given)
    if is_older:
        model = older_export(call, given, opset_version=16)
    else:
        model = torch.onnx.export(call, given, input_names=names).model_proto
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    results = session.run(None, {name: tensor.numpy() for name, tensor in zip(names, given)})
    return tuple(map(torch.from_numpy, results))


@both_exporters
def test_exported_suppression_decides_as_the_eager_one(is_older):
    def suppress(*tensors):
        """All the cases in one graph, as an export is slow."""
        given, kept = iter(tensors), []
        for case in HARD_TO_ROUND.values():
            boxes, scores, labels = (t if t is None else next(given) for t in case)
            kept.append(opsc.torch.nms(boxes, scores, 0.5, labels=labels)[1])
        return kept

    given = tuple(t.clone() for case in HARD_TO_ROUND.values() for t in case if t is not None)
    call = as_module(suppress, *given)
    actual, expected = (
        {name: keep.tolist() for name, keep in zip(HARD_TO_ROUND, results)}
        for results in (in_onnxruntime(call, given, is_older), call(*given))
    )
    assert actual == expected


@both_exporters
def test_half_features_leave_the_rois_their_precision(is_older):
    stripes = (torch.arange(1100) % 2).half().expand(1, 1, 2, -1).contiguous()
    given = stripes, torch.tensor([[0, 1050.3, 0.5, 1051.3, 1.5]])
    call = as_module(lambda *a: opsc.torch.roi_align(*a, 1, 1.0, 1), *given)
    torch.testing.assert_close(in_onnxruntime(call, given, is_older), call(*given))
    # onnxruntime skips casts to float16 on a CPU, so only the graph shows them.
    onnx, nodes = (
        pytest.importorskip("onnx"),
        older_export(call, given, opset_version=16).graph.node,
    )
    before = nodes[: [node.op_type for node in nodes].index("RoiAlign")]
    assert onnx.TensorProto.FLOAT16 not in [n.attribute[0].i for n in before if n.op_type == "Cast"]


@pytest.mark.parametrize(
    ("name", "opset", "is_older"),
    [
        ("deform_conv2d", 17, True),
        pytest.param("deform_conv2d", 17, False, marks=needs_a_compiler),
        pytest.param("modulated", 18, False, marks=needs_a_compiler),
        pytest.param("roi_align", 15, False, marks=needs_a_compiler),
    ],
)
def test_an_opset_without_the_node_is_refused(name, opset, is_older):
    make, function = STANDARD[name]
    given, options = make(2), conditions.LEGACY if is_older else {}
    call, message = as_module(function, opsc.torch, *given), f"for {NODES[make]}, got {opset}"
    with pytest.raises((ValueError, RuntimeError), match=f"opset_version must .* {message}"):
        torch.onnx.export(call, given, io.BytesIO(), opset_version=opset, **options)


def test_the_older_exporter_keeps_mmcvs_own_nodes(installed):
    def own_nodes(function, *given):
        model = older_export(as_module(function, *given), given, opset_version=11)
        return [node.op_type for node in model.graph.node if node.domain]

    def soft(*given):
        return installed.batched_nms(*given, {"type": "soft_nms"})

    assert own_nodes(soft, *detections(9)) == ["SoftNonMaxSuppression"]
    given = torch.ones(1, 2, 3, 3), torch.ones(1, 3, 3, 5)
    assert own_nodes(installed.rotated_feature_align, *given) == ["MMCVRotatedFeatureAlign"]


@pytest.mark.parametrize("name", ["multi_scale_deform_attn", "SparseConvTensor"])
@pytest.mark.parametrize(
    "condition", ["onnx_older", pytest.param("onnx_default", marks=needs_a_compiler)]
)
def test_plain_pytorch_still_exports(installed, name, condition):
    pytest.importorskip("onnxruntime")
    assert conditions.outcome(installed, name, condition)[0].any()


@pytest.mark.parametrize(
    "name",
    ["nms", "soft_nms", "batched_nms", "bbox_overlaps", "RoIAlign", "PSAMask", "nms_rotated"],
)
@pytest.mark.parametrize("condition", ["stored_trace", "pre_dispatch"])
def test_graphs_follow_their_inputs(ops, name, condition):
    assert conditions.outcome(ops, name, condition)[0].any()


@pytest.mark.usefixtures("torchscript")
def test_a_stored_trace_of_soft_nms_keeps_any_number_of_boxes(installed):
    def suppress(boxes, scores):
        return installed.soft_nms(boxes, scores, min_score=0.2)

    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(suppress, detections(5)[:2]), file)
    graph = torch.jit.load(io.BytesIO(file.getvalue()))
    for count in (0, 60):
        given = detections(count)[:2]
        torch.testing.assert_close(graph(*given), suppress(*given))


@pytest.mark.usefixtures("torchscript")
def test_a_trace_of_mmcvs_attention_function_can_be_stored(installed):
    function = installed.multi_scale_deform_attn.MultiScaleDeformableAttnFunction
    levels = torch.tensor([[2, 3]]), torch.tensor([0])
    given = torch.rand(1, 6, 2, 4), *levels, torch.rand(1, 3, 2, 1, 2, 2), torch.rand(1, 3, 2, 1, 2)
    assert conditions.stored_trace(as_module(function.apply, *given, 64), given)[0].any()


@needs_a_compiler
@pytest.mark.parametrize(
    "name",
    [
        "RoIAlign",
        "RoIAlignRotated",
        "RiRoIAlignRotated",
        "rotated_feature_align",
        "SparseConvTensor",
        "nms_rotated",
    ],
)
def test_whole_graphs_compile(ops, name):
    torch.testing.assert_close(*[conditions.outcome(ops, name, c) for c in ("compiled", "eager")])


@needs_a_compiler
@pytest.mark.parametrize("threshold", [0, 0.75])
def test_suppression_compiles_after_a_filter(threshold):
    def filtered(boxes, scores, labels):
        config = HALF | {"score_threshold": threshold}
        return (
            *opsc.torch.nms(boxes[scores > 0.5], scores[scores > 0.5], 0.3),
            *opsc.torch.batched_nms(
                boxes[scores > 0], scores[scores > 0], labels[scores > 0], config
            ),
        )

    torch.compiler.reset()
    compiled = torch.compile(filtered, fullgraph=True)
    for _ in range(2):
        given = detections(50)
        torch.testing.assert_close(compiled(*given), filtered(*given))


@pytest.mark.parametrize("name", ["roi_align", "roi_align_rotated"])
def test_an_alias_is_bound_to_mmcvs_class_as_mmdeploy_expects(installed, name):
    alias, module = getattr(installed, name), importlib.import_module(f"mmcv.ops.{name}")
    assert alias.__self__ is getattr(module, alias.__self__.__name__)
    given = torch.ones(1, 1, 4, 4), torch.tensor([[0, 1, 1, 2, 2, 0.0]])[:, : 5 + ("rot" in name)]
    assert pickle.loads(pickle.dumps(alias))(*given, 1, 1.0).item() == 1


@needs_a_compiler
@pytest.mark.usefixtures("torchscript")
def test_dense_takes_repeated_sites_in_a_graph(installed):
    def dense(features, sites):
        return installed.SparseConvTensor(features, sites, [3], 1).dense()

    distinct, repeated = torch.tensor([[[0, 0], [0, 1]], [[0, -1], [0, 2]]]).int()
    traced = torch.jit.trace(dense, (torch.ones(2, 1), distinct))
    for graph in (traced, torch.compile(dense, fullgraph=True, backend="aot_eager")):
        assert graph(torch.ones(2, 1), repeated).flatten().tolist() == [0, 0, 1]
