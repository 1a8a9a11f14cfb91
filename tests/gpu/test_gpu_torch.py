"""Every operator on CUDA tensors: eager, narrow, compiled, and with higher derivatives."""

import functools

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from derivatives import WITH_TANGENTS, each
from records import CASES, DESCRIPTIONS, ONE_EACH

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)

from on_gpu import in_int32, waits_of  # noqa: E402
from torch_cases import adapter, compiles, every_operator, floats, run_both_ways  # noqa: E402
from torch_cases import tensors as on_cpu  # noqa: E402

import opsc.torch  # noqa: E402
from opsc.torch import _library, _versions  # noqa: E402

LAST = f"cuda:{torch.cuda.device_count() - 1}"
OPERATORS = {
    case: DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0] for case in ONE_EACH
}
NATIVE = [case for case, op in OPERATORS.items() if op.runs_on_gpu]
STATIC = [case for case in NATIVE if OPERATORS[case].static_shapes]
every_native = pytest.mark.parametrize("case", NATIVE, ids=repr)
tensors = functools.partial(on_cpu, device=LAST)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_matches_reference(case, dtype):
    inputs = tensors(case, dtype)
    assert {result.device for result in adapter(case)(*inputs)} == {torch.device(LAST)}
    case.assert_is_right(run_both_ways(case, adapter(case), inputs), dtype)


@pytest.mark.parametrize("case", [c for c in ONE_EACH if c.differentiable], ids=repr)
def test_frozen_inputs_and_func_grad(case):
    expected = case.expected[len(case.outputs) :]
    for position, gradient in zip(case.positions, expected):
        inputs = [t.detach().requires_grad_(i == position) for i, t in enumerate(tensors(case))]
        assert_matches(run_both_ways(case, adapter(case), inputs)[-1:], [gradient], np.float64)

    def loss(*inputs):
        return (floats(adapter(case)(*inputs)) * torch.tensor(case.grad, device=LAST)).sum()

    gradients = torch.func.grad(loss, tuple(case.positions))(*[t.detach() for t in tensors(case)])
    assert_matches([g.cpu().numpy() for g in gradients], expected, np.float64)


@every_native
def test_vmap_of_grad_and_a_recorded_backward(case):
    if not case.differentiable:
        return
    grad, inputs = torch.tensor(case.grad, device=LAST), tensors(case)
    leaves, expected = [t for t in inputs if t.requires_grad], case.expected[len(case.outputs) :]
    recorded = torch.autograd.grad(floats(adapter(case)(*inputs)), leaves, grad, create_graph=True)
    loss = torch.func.grad(lambda *a: (floats(adapter(case)(*a)) * grad).sum(), (*case.positions,))
    mapped = torch.vmap(loss)(*[torch.stack([t.detach().flip(0), t.detach()]) for t in inputs])
    found = [g.detach().cpu().numpy() for g in (*recorded, *[each[1] for each in mapped])]
    assert_matches(found, 2 * expected, np.float64)


@every_operator
@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("autocast", [None, "cpu", "cuda"])
def test_half_precision_follows_cudas_autocast_alone(case, narrow, autocast):
    inputs = [t.to(narrow) if t.is_floating_point() else t for t in tensors(case)]
    expected = adapter(case)(*[t.float() if t.is_floating_point() else t for t in inputs])
    with torch.autocast(autocast or "cpu", enabled=bool(autocast)):
        results = adapter(case)(*inputs)
    for result, wide in zip(results, expected, strict=True):
        rounded = wide.is_floating_point() and autocast != "cuda"
        # A convolution's matrix products take and give halves.
        slack = (
            {"atol": 2 * torch.finfo(narrow).eps * wide.abs().max().item(), "rtol": 0}
            if rounded and "deform_conv" in case.name
            else {}
        )
        torch.testing.assert_close(result, wide.to(narrow) if rounded else wide, **slack)
    if case.differentiable:
        leaves = [t for t in inputs if t.requires_grad]
        assert {g.dtype for g in torch.autograd.grad(floats(results).sum(), leaves)} == {narrow}


@every_native
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_native_step_neither_copies_nor_waits(case, dtype, is_compiled, driver):
    torch.compiler.reset()
    function = torch.compile(adapter(case), backend="aot_eager", disable=not is_compiled)
    inputs = [t.to(dtype) if t.is_floating_point() else t for t in tensors(in_int32(case))]
    with driver.events() as events, torch.cuda.stream(torch.cuda.Stream(LAST)):
        results = function(*inputs)
        if case.differentiable:
            floats(results).sum().backward()
    assert events["launch on 1"] == events["launch"] > 0
    assert events["upload"] == events["download"] == 0
    assert events["wait"] == waits_of(case)


@pytest.mark.parametrize("case", STATIC, ids=repr)
def test_a_step_on_a_side_stream_and_in_a_graph(case):
    def step():
        results = adapter(case)(*inputs)
        leaves = [t for t in inputs if t.requires_grad]
        return results + (torch.autograd.grad(results[0], leaves, grad) if leaves else ())

    changed = case.changed(lambda array: array[::-1].copy())
    with torch.cuda.stream(torch.cuda.Stream("cuda:0")):
        inputs, graph = on_cpu(case, np.float32, "cuda:0"), torch.cuda.CUDAGraph()
        grad = torch.tensor(case.grad).float().cuda() if case.differentiable else None
        assert_matches([t.detach().cpu().numpy() for t in step()], case.expected, np.float32)
    with torch.cuda.graph(graph):
        results = step()
    for tensor, new in zip(inputs, on_cpu(changed, np.float32)):
        tensor.detach().copy_(new.detach())
    graph.replay()
    assert_matches([t.detach().cpu().numpy() for t in results], changed.expected, np.float32)


@compiles
@every_operator
def test_compile_whole_graph(case):
    torch.compiler.reset()
    compiled = torch.compile(adapter(case), backend="aot_eager", fullgraph=True)
    results = run_both_ways(case, compiled, tensors(case, np.float32))
    assert_same_bits(results, run_both_ways(case, adapter(case), tensors(case, np.float32)))


@compiles
@every_operator
def test_the_compiler_is_told_the_true_layouts(case):
    def described(results):
        results = results if isinstance(results, tuple) else [results]
        return [
            (t.device, t.dtype, op.static_shapes and (t.shape, t.is_contiguous())) for t in results
        ]

    arrays = dict(zip(case.arrays, [tensor.detach() for tensor in tensors(case)]))
    op, inputs, _ = DESCRIPTIONS[case.name].bind([], arrays | case.options)
    registration = _library.REGISTRATIONS[op.name]
    options = registration.option_values(op)
    shapes = torch.fx.experimental.symbolic_shapes.ShapeEnv()
    with torch._subclasses.FakeTensorMode(shape_env=shapes):
        fakes = [
            t if t is None else torch.empty(t.shape, dtype=t.dtype, device=LAST) for t in inputs
        ]
        promised = described(registration.forward_op(*fakes, *options))
    assert described(registration.forward_op(*inputs, *options)) == promised
    assert all((tag in registration.forward_op.tags) != (case in STATIC) for tag in _versions.WAITS)


@each("moving", WITH_TANGENTS)
def test_forward_mode_and_second_derivatives(moving):
    place = functools.partial(torch.tensor, device=LAST)
    function = moving.function(lambda *a: floats(adapter(moving.case)(*a)), place)
    point, changes = ([*map(place, arrays)] for arrays in (moving.point, moving.changes))
    tangent = torch.func.jvp(function, (*point,), (*changes,))[1]
    grad, *leaves = (t.requires_grad_() for t in (place(moving.case.grad), *point))
    first = torch.autograd.grad(function(*leaves), leaves, grad, create_graph=True)
    second = torch.autograd.grad(first, [grad, *leaves], changes, materialize_grads=True)
    found = [t.detach().cpu() for t in (tangent, *second)]
    moving.check(found, [moving.tangent, moving.tangent, *moving.curvature])


@pytest.mark.parametrize("compiled", [False, True])
def test_mixed_devices_name_both_arguments(compiled):
    torch.compiler.reset()
    iou = torch.compile(opsc.torch.diff_iou_rotated_2d, backend="eager", disable=not compiled)
    box = torch.ones(5)
    with pytest.raises(ValueError, match=f"box1 and box2 .* got the CPU and {LAST}"):
        iou(box, box.to(LAST))
    with pytest.raises(ValueError, match=f"box1 and box2 .* got {LAST} and the CPU"):
        iou(box.to(LAST), box)


def test_plain_functions_do_not_take_cuda_tensors():
    with pytest.raises(TypeError, match=r"boxes .* opsc\.torch"):
        opsc.boxes_to_corners(torch.ones(5, device="cuda"))
