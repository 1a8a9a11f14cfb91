import functools
import inspect
import io
import pickle
import shutil
import sys
import weakref

import numpy as np
import pytest
from cases import as_tuple, assert_matches, assert_same_bits
from records import CASES, ONE_EACH

torch = pytest.importorskip("torch")

import opsc.torch  # noqa: E402
from opsc._core.registry import DESCRIPTIONS  # noqa: E402
from opsc.torch import _library, _versions  # noqa: E402

every_operator = pytest.mark.parametrize("case", ONE_EACH, ids=repr)
with_gradients = pytest.mark.parametrize(
    "case", [c for c in ONE_EACH if c.differentiable], ids=repr
)
compiles = pytest.mark.skipif(not _versions.COMPILES, reason="an older PyTorch breaks the graph")
inductor = pytest.mark.skipif(
    sys.platform == "win32" and not shutil.which("cl"), reason="PyTorch's compiler needs MSVC"
)

CONVOLUTIONS = {
    "deform_conv2d": "DeformConv2d",
    "modulated_deform_conv2d": "ModulatedDeformConv2d",
    "masked_conv2d": "MaskedConv2d",
}


def module_can_take(case):
    """Options that opsc adds to mmcv's are keyword-only, and the modules lack them."""
    parameters = inspect.signature(case.function).parameters
    added = [key for key in case.options if parameters[key].kind is inspect.Parameter.KEYWORD_ONLY]
    return case.record.module and not added


def tensors(case, dtype=np.float64):
    arrays = case.inputs(dtype)
    return [torch.tensor(a, requires_grad=k in case.record.gradients) for k, a in arrays.items()]


def adapter(case):
    """The case's function of tensors, with mmcv's results turned back into opsc's."""
    function, options = getattr(opsc.torch, case.name), case.options
    if case.record.in_torch:
        function = functools.partial(case.record.in_torch, opsc.torch)
    return lambda *inputs: as_tuple(function(*inputs, **options))


def floats(outputs):
    return next(output for output in outputs if output.is_floating_point())


def run_both_ways(case, function, inputs):
    results = function(*inputs)
    if case.differentiable:
        output, leaves = floats(results), [t for t in inputs if t.requires_grad]
        results += torch.autograd.grad(output, leaves, torch.tensor(case.grad).to(output.dtype))
    return [result.detach().numpy() for result in results]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_matches_reference(case, dtype):
    assert_matches(run_both_ways(case, adapter(case), tensors(case, dtype)), case.expected, dtype)


@compiles
@every_operator
def test_opcheck(case):
    op, inputs, _ = DESCRIPTIONS[case.name].bind(
        [], dict(zip(case.arrays, tensors(case)), **case.options)
    )
    registration = _library.REGISTRATIONS[op.name]
    arguments = (*inputs, *registration.option_values(op))
    assert set(torch.library.opcheck(registration.forward_op, arguments).values()) == {"SUCCESS"}


@with_gradients
def test_gradcheck(case):
    assert torch.autograd.gradcheck(
        lambda *a: floats(adapter(case)(*a)), tensors(case), fast_mode=True
    )


@compiles
@every_operator
@inductor
def test_compile_whole_graph(case):
    torch.compiler.reset()
    compiled = torch.compile(adapter(case), fullgraph=True)
    results = run_both_ways(case, compiled, tensors(case, np.float32))
    assert_same_bits(results, case.run(case.inputs(np.float32)))


@every_operator
def test_compile_with_default_settings(case):
    """The graph breaks at a size that depends on the data, and everywhere in an older PyTorch."""
    torch.compiler.reset()
    compiled = torch.compile(adapter(case), backend="aot_eager")
    assert_same_bits(run_both_ways(case, compiled, tensors(case)), case.run(case.arrays))


@every_operator
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.usefixtures("torchscript")
def test_a_stored_trace_follows_its_inputs(case):
    stored, others = io.BytesIO(), case.changed(lambda array: array[::-1].copy())
    torch.jit.save(torch.jit.trace(adapter(case), tensors(others), check_trace=False), stored)
    restored = torch.jit.load(io.BytesIO(stored.getvalue()))
    results = run_both_ways(case, lambda *inputs: as_tuple(restored(*inputs)), tensors(case))
    assert_same_bits(results, case.run(case.arrays))


@compiles
@inductor
def test_compiled_module_follows_changing_shapes():
    module = opsc.torch.Correlation(max_displacement=2, stride=2)
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    for width in (9, 14):
        image = torch.randn(2, 3, 7, width)
        assert torch.equal(compiled(image, image), module(image, image))


@with_gradients
def test_func_grad(case):
    def loss(*inputs):
        return (floats(adapter(case)(*inputs)) * torch.tensor(case.grad)).sum()

    inputs = [tensor.detach() for tensor in tensors(case)]
    gradients = torch.func.grad(loss, tuple(case.positions))(*inputs)
    assert_matches([g.numpy() for g in gradients], case.expected[len(case.outputs) :], np.float64)
    if case.has("static_shapes"):
        batch = [torch.stack([tensor.flip(0), tensor]) for tensor in inputs]
        each = torch.vmap(torch.func.grad(loss, tuple(case.positions)))(*batch)
        torch.testing.assert_close([gradient[1] for gradient in each], list(gradients))


@with_gradients
def test_frozen_inputs_get_no_gradient(case):
    for position, expected in zip(case.positions, case.expected[len(case.outputs) :]):
        inputs = [t.detach().requires_grad_(i == position) for i, t in enumerate(tensors(case))]
        assert_matches(run_both_ways(case, adapter(case), inputs)[-1:], [expected], np.float64)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=compiles)])
def test_a_training_step_searches_once(compiled, monkeypatch):
    searches, search = [], opsc._opsc.find_hits
    monkeypatch.setattr(opsc._opsc, "find_hits", lambda *a: (searches.append(1), search(*a))[1])
    pool, features = opsc.torch.RoIAwarePool3d(2), torch.rand(9, 3, requires_grad=True)
    pool = torch.compile(pool, fullgraph=True, backend="aot_eager") if compiled else pool
    pool(torch.tensor([[0, 0, 0, 2, 2, 2, 0.0]]), torch.rand(9, 3), features).sum().backward()
    assert len(searches) == 1 and features.grad.sum() == 3


@every_operator
@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(case, narrow, autocast):
    inputs = [t.to(narrow) if t.is_floating_point() else t for t in tensors(case)]
    expected = adapter(case)(*[t.float() if t.is_floating_point() else t for t in inputs])
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        results = adapter(case)(*inputs)
    for result, wide in zip(results, expected, strict=True):
        rounded = wide.is_floating_point() and not autocast
        torch.testing.assert_close(result, wide.to(narrow) if rounded else wide)
    if case.differentiable:
        leaves = [t for t in inputs if t.requires_grad]
        assert {g.dtype for g in torch.autograd.grad(floats(results).sum(), leaves)} == {narrow}


def test_inputs_are_not_copied_and_stay_resizable(monkeypatch):
    seen, kernel = [], opsc._opsc.sample_bilinear_forward
    monkeypatch.setattr(
        opsc._opsc, "sample_bilinear_forward", lambda *a: (seen.extend(a), kernel(*a))
    )
    image, flow = torch.ones(1, 4, 4, 3).permute(0, 3, 1, 2), torch.zeros(1, 2, 4, 4)
    output = opsc.torch.flow_warp(image, flow)
    assert [seen[i].ctypes.data for i in (0, 1, 4)] == [t.data_ptr() for t in (image, flow, output)]
    assert flow.resize_(1000).shape == (1000,)


def test_tracers_and_lazy_negation_are_not_bypassed():
    from torch.fx.experimental.proxy_tensor import make_fx

    box, iou = torch.ones(5), opsc.torch.diff_iou_rotated_2d
    assert "opsc.diff_iou_rotated_2d" in make_fx(lambda x: iou(x, x))(box).code
    assert iou(box, torch.complex(box, -box).conj().imag) == 1


@with_gradients
def test_a_gradient_known_to_be_zero_gives_zeros(case):
    """The gradient of sgn is a ZeroTensor, which has no memory."""
    inputs = tensors(case)
    leaves = [t for t in inputs if t.requires_grad]
    for gradient in torch.autograd.grad(floats(adapter(case)(*inputs)).sgn().sum(), leaves):
        assert not gradient.any()


def test_tensors_that_are_not_just_their_memory():
    corners, boxes = opsc.torch.boxes_to_corners, torch.rand(3, 5)
    assert not corners(torch._efficientzerotensor(3, 5)[1:]).any()
    assert torch.equal(torch.vmap(corners)(boxes), corners(boxes))
    assert torch.equal(
        corners(boxes.as_subclass(type("Boxes", (torch.Tensor,), {}))), corners(boxes)
    )
    for other in (boxes.to_sparse(), boxes.to_mkldnn(), torch.nested.nested_tensor([boxes])):
        with pytest.raises(TypeError, match="boxes must be a dense tensor"):
            corners(other)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.usefixtures("torchscript")
def test_forward_mode_is_refused_by_graphs_and_passes_through_the_backward_pass():
    from torch.autograd import forward_ad

    box, corners = torch.ones(5), opsc.torch.boxes_to_corners
    message = "forward-mode" if _versions.COMPILES else None  # an older PyTorch rewords it
    traced, leaf = torch.jit.trace(corners, box), box.clone().requires_grad_()
    with forward_ad.dual_level():
        with pytest.raises(RuntimeError, match=message):
            traced(forward_ad.make_dual(box, box))
        grad = forward_ad.make_dual(torch.ones(4, 2), torch.rand(4, 2))
        (dual,) = torch.autograd.grad(corners(leaf), leaf, grad)
        expected = torch.autograd.grad(corners(leaf), leaf, forward_ad.unpack_dual(grad).tangent)
        assert torch.equal(forward_ad.unpack_dual(dual).tangent, *expected)
    with pytest.raises(RuntimeError, match=message):
        torch.compile(lambda x: torch.func.jvp(corners, (x,), (x,)), backend="aot_eager")(box)


def test_a_tensor_whose_memory_was_freed():
    boxes = torch.ones(3, 5)[1:]
    boxes.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="boxes has no memory"):
        opsc.torch.boxes_to_corners(boxes)


def test_plain_functions_name_this_adapter():
    box = torch.ones(5, requires_grad=True)
    for given in (box, torch.nn.Parameter(box), [box[0], 0, 1, 1, 0]):
        with pytest.raises(TypeError, match=r"boxes .* opsc\.torch"):
            opsc.boxes_to_corners(given)
    assert opsc.boxes_to_corners(box.detach()).shape == (4, 2)


def test_a_learnable_scale_is_refused():
    image = torch.ones(1, 1, 1, 1)
    assert opsc.torch.correlation(image, image, scale=torch.tensor(2.0)).sum() == 2
    with pytest.raises(ValueError, match="scale gets no gradient"):
        opsc.torch.correlation(image, image, scale=torch.tensor(2.0, requires_grad=True))


def test_no_boxes():
    none = torch.zeros(0, requires_grad=True)
    opsc.torch.rotated_iou_loss(none, torch.zeros(0, 5)).sum().backward()
    assert none.grad.shape == (0,) and opsc.torch.box_iou_rotated(none, none).shape == (0, 0)
    assert [t.shape for t in opsc.torch.nms_rotated(none, none, 0.5)] == [(0, 6), (0,)]


def test_nms_on_float16_under_bfloat16_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        dets, keep = opsc.torch.nms_rotated(torch.ones(2, 5).half(), torch.ones(2).half(), 0.5)
    assert dets.dtype == torch.float16 and dets.tolist() == [[1] * 6] and keep.tolist() == [0]


@compiles
@inductor
def test_compiled_corners_of_transposed_boxes():
    boxes = torch.rand(5, 3, 4).permute(2, 1, 0)

    def function(boxes):
        return opsc.torch.boxes_to_corners(boxes) + 1

    assert torch.equal(torch.compile(function, fullgraph=True)(boxes), function(boxes))


def _in_worker(boxes):
    return opsc.torch.box_iou_rotated(boxes[0], boxes[0]), opsc.get_num_threads()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers_use_one_thread():
    opsc.set_num_threads(2)
    scenes = torch.rand(4, 50, 5)
    expected = [opsc.torch.box_iou_rotated(boxes, boxes) for boxes in scenes]
    loader = torch.utils.data.DataLoader(scenes, num_workers=2, collate_fn=_in_worker, timeout=60)
    for (iou, threads), wanted in zip(loader, expected, strict=True):
        assert torch.equal(iou, wanted) and threads == 1


def test_helper_threads_flush_denormals_when_the_caller_does():
    tiny, ones = torch.full((1, 8, 96, 96), 1e-40), torch.ones(1, 8, 96, 96)
    opsc.set_num_threads(4)
    try:
        for flushes in [False, True] * 10:
            torch.set_flush_denormal(flushes)
            zeros = opsc.torch.correlation(tiny, ones, max_displacement=0).view(torch.int32) == 0
            assert zeros.all() if flushes else not zeros.any()
    finally:
        torch.set_flush_denormal(False)


def test_clear_errors():
    iou, box = opsc.torch.diff_iou_rotated_2d, torch.ones(5, requires_grad=True)
    with pytest.raises(ValueError, match="box2 must be on the CPU, got a tensor on meta"):
        iou(box, box.to("meta"))
    with pytest.raises(ValueError, match="box2 must have shape"):
        iou(box, box[:4])
    for bad in (np.ones(5), box * 1j):
        with pytest.raises(TypeError, match="box2"):
            iou(box, bad)


def test_results_in_mmcvs_form():
    boxes, scores = torch.tensor([[0.0, 0, 2, 2, 0], [9, 0, 2, 2, 0]]), torch.tensor([0.25, 0.5])
    dets, keep = opsc.torch.nms_rotated(boxes, scores, 0.5)
    assert keep.tolist() == [1, 0] and dets[0].tolist() == [9, 0, 2, 2, 0, 0.5]
    assert [t.shape for t in opsc.torch.nms_rotated(boxes[:0], scores[:0], 0.5)] == [(0, 6), (0,)]
    assert (
        opsc.torch.points_in_boxes_cpu(torch.ones(1, 2, 3), torch.ones(1, 4, 7)).dtype
        == torch.int32
    )


@pytest.mark.parametrize("case", [case for case in CASES if module_can_take(case)], ids=repr)
def test_modules_pass_on_their_options_and_survive_pickling(case):
    arrays = dict(zip(case.arrays, tensors(case)))
    held = {
        key: arrays.pop(key).detach() for key in ["weight"] if key in arrays
    }  # a loss's, by class
    module = case.record.module(opsc.torch, **case.options, **held)
    stored = pickle.dumps(module)
    assert b"opsc.torch" in stored and b"opsc.torch._" not in stored
    restored = pickle.loads(stored)
    results = run_both_ways(case, lambda *inputs: as_tuple(restored(*inputs)), arrays.values())
    assert_matches(results, case.expected[: len(case.expected) - len(held)], np.float64)


@pytest.mark.parametrize("case", [c for c in CASES if c.name in CONVOLUTIONS], ids=repr)
def test_convolution_modules(case):
    given = dict(zip(case.arrays, tensors(case)))
    parameters = {key: given.pop(key) for key in ("weight", "bias") if key in given}
    outputs, _, *kernel = parameters["weight"].shape
    kind = getattr(opsc.torch, CONVOLUTIONS[case.name])
    module = kind(given["input"].shape[1], outputs, kernel, **case.options).double()
    module.load_state_dict(parameters)
    results = [module(*given.values())]
    if case.differentiable:
        leaves = [*given.values(), *module.parameters()]
        results += torch.autograd.grad(results[0], leaves, torch.tensor(case.grad))
    assert_matches([result.detach().numpy() for result in results], case.expected, np.float64)


@pytest.mark.parametrize("average", [False, True])
def test_the_scatter_module(average):
    module = opsc.torch.DynamicScatter([1] * 3, [0, 0, 0, 9, 9, 9], average)
    coors = torch.tensor([[1, 0, 0], [0, 2, 0], [1, 0, 0], [-1, -1, -1]])
    features, voxels = module(torch.tensor([[1.0], [2], [4], [8]]), coors)
    assert features.tolist() == [[2], [2.5 if average else 4]]
    assert voxels.tolist() == [[0, 2, 0], [1, 0, 0]]


def test_a_residual_block_adds_its_own_input():
    features, sites = torch.tensor([[-1.0], [2.0]]), torch.tensor([[0, 0, 0], [0, 0, 1]]).int()
    x = opsc.torch.SparseConvTensor(features, sites, [1, 2], 1)
    y = opsc.torch.SparseSequential(torch.nn.ReLU())(x)
    assert x.features is features and (x.features + y.features).tolist() == [[-1], [4]]
    assert y.indice_dict is x.indice_dict and y.indices is x.indices


@pytest.mark.usefixtures("torchscript")
def test_the_true_maximum_in_a_stored_trace():
    features, table, stored = torch.tensor([[-3.0], [-1]]), torch.tensor([[0], [1]]), io.BytesIO()
    pool = functools.partial(opsc.torch.sparse_max_pool, initial=-np.inf)
    torch.jit.save(torch.jit.trace(lambda *a: pool(*a), (features, table)), stored)
    assert torch.jit.load(io.BytesIO(stored.getvalue()))(features, table) == -1


def test_plain_functions_say_why_they_cannot_read_a_tensor():
    with pytest.raises(TypeError, match=r"boxes .* NumPy has no bfloat16") as error:
        opsc.boxes_to_corners(torch.ones(5).bfloat16())
    assert "trace" not in str(error.value)
    with pytest.raises(TypeError, match=r"boxes .* meta"):
        opsc.boxes_to_corners(torch.ones(5, device="meta"))


@pytest.mark.native
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("setting", "helpers"), [("", "0 2 5"), ("opsc.set_num_threads(6)", "5 5 5")]
)
def test_calls_keep_within_torchs_threads(setting, helpers, python):
    script = f"""
import os, torch, opsc.torch
{setting}
image = torch.ones(1, 32, 64, 64, requires_grad=True)
grad = torch.ones(1, 9, 9, 64, 64)
def started_by(threads, call):
    torch.set_num_threads(threads)
    torch.ones(2**20).sum()  # starts PyTorch's own
    before = len(os.listdir("/proc/self/task"))
    call()
    return len(os.listdir("/proc/self/task")) - before
step = lambda: torch.autograd.grad(opsc.torch.correlation(image, image, 1, 4), image, grad)
array = image.detach().numpy()
counts = [started_by(1, step), started_by(3, step)]
counts.append(started_by(1, lambda: opsc.correlation(array, array, 1, 4)))
print(*[sum(counts[: i + 1]) for i in range(3)])
"""
    assert python("-c", script, PYTHON_CPU_COUNT="6") == helpers + "\n"


# A maximum that keeps its winners needs no more of its features than a linear operator does.
SHAPE_ALONE = {"roi_align", "roi_pool", "border_align", "dynamic_scatter"}
SHAPE_ALONE |= {"roiaware_pool3d", "roiaware_pool3d_sparse"}


@pytest.mark.parametrize("case", [c for c in CASES if c.differentiable], ids=repr)
@pytest.mark.parametrize("create_graph", [False, True])
def test_an_input_may_change_unless_its_gradient_reads_it(case, create_graph):
    op = DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0]
    for position, expected in zip(case.positions, case.expected[len(case.outputs) :]):
        inputs = [tensor.detach() for tensor in tensors(case)]
        leaf = inputs[position].requires_grad_()
        inputs[position] = leaf.clone()
        output = floats(adapter(case)(*inputs))
        inputs[position] *= -3
        run = functools.partial(
            torch.autograd.grad, output, leaf, torch.tensor(case.grad), create_graph=create_graph
        )
        if case.name in SHAPE_ALONE or op.is_linear_in(list(case.arrays)[position]):
            changed, inputs = weakref.ref(inputs[position]), None
            assert changed() is None
            assert_matches([run()[0].detach().numpy()], [expected], np.float64)
        else:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                run()


def test_an_input_that_another_gradient_reads_is_saved():
    image, flow = torch.ones(2, 1, 2, 3, 3, requires_grad=True).clone()
    output = opsc.torch.flow_warp(image := image.clone(), flow)
    image += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_winners_are_kept_over_several_batches_of_boxes(monkeypatch):
    monkeypatch.setattr("opsc._ops.points.hits._BATCH_HITS", 0)
    boxes = torch.tensor([[0, 0, -4, 8, 8, 8, turn] for turn in range(9)]).float()
    points, features = torch.randn(50, 3), torch.randn(50, 2, requires_grad=True)
    output = opsc.torch.roiaware_pool3d(boxes, points, features, 2)
    arrays = [tensor.detach().numpy() for tensor in (output, boxes, points, features)]
    (gradient,) = torch.autograd.grad(output, features, output)
    assert_same_bits([gradient.numpy()], [opsc.roiaware_pool3d_backward(*arrays, 2)])
