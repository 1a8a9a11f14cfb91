"""The compiler and the tracers."""

import functools
import io
import shutil
import sys

import numpy as np
import pytest
from cases import as_tuple, assert_same_bits

torch = pytest.importorskip("torch")

from torch_cases import adapter, compiles, every_operator, run_both_ways, tensors  # noqa: E402

import opsc.torch  # noqa: E402
from opsc._core.registry import DESCRIPTIONS  # noqa: E402
from opsc.torch import _library, _versions  # noqa: E402

inductor = pytest.mark.skipif(
    sys.platform == "win32" and not shutil.which("cl"), reason="PyTorch's compiler needs MSVC"
)


@compiles
@every_operator
def test_opcheck(case):
    op, inputs, _ = DESCRIPTIONS[case.name].bind(
        [], dict(zip(case.arrays, tensors(case)), **case.options)
    )
    registration = _library.REGISTRATIONS[op.name]
    arguments = (*inputs, *registration.option_values(op))
    assert set(torch.library.opcheck(registration.forward_op, arguments).values()) == {"SUCCESS"}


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


def test_tracers_and_lazy_negation_are_not_bypassed():
    from torch.fx.experimental.proxy_tensor import make_fx

    box, iou = torch.ones(5), opsc.torch.diff_iou_rotated_2d
    assert "opsc.diff_iou_rotated_2d" in make_fx(lambda x: iou(x, x))(box).code
    assert iou(box, torch.complex(box, -box).conj().imag) == 1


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


@compiles
@inductor
def test_compiled_corners_of_transposed_boxes():
    boxes = torch.rand(5, 3, 4).permute(2, 1, 0)

    def function(boxes):
        return opsc.torch.boxes_to_corners(boxes) + 1

    assert torch.equal(torch.compile(function, fullgraph=True)(boxes), function(boxes))


@pytest.mark.usefixtures("torchscript")
def test_the_true_maximum_in_a_stored_trace():
    features, table, stored = torch.tensor([[-3.0], [-1]]), torch.tensor([[0], [1]]), io.BytesIO()
    pool = functools.partial(opsc.torch.sparse_max_pool, initial=-np.inf)
    torch.jit.save(torch.jit.trace(lambda *a: pool(*a), (features, table)), stored)
    assert torch.jit.load(io.BytesIO(stored.getvalue()))(features, table) == -1
