"""Second derivatives, forward mode and vmap."""

import io
import itertools
import warnings

import pytest
from derivatives import WITH_TANGENTS, WITHOUT_TANGENTS, each
from records import ONE_EACH

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch_cases import adapter, floats, tensors  # noqa: E402

import opsc.torch  # noqa: E402
from opsc.torch import _versions  # noqa: E402


def function_of(moving):
    return moving.function(lambda *a: floats(adapter(moving.case)(*a)), torch.tensor)


def as_tensors(arrays, **options):
    return tuple(torch.tensor(array, **options) for array in arrays)


@each("moving", WITH_TANGENTS)
def test_gradgradcheck(moving):
    function, point = function_of(moving), as_tensors(moving.point, requires_grad=True)
    assert torch.autograd.gradcheck(function, point, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, point, fast_mode=True, check_fwd_over_rev=True)


@each("moving", WITH_TANGENTS)
def test_func(moving):
    function, grad = function_of(moving), torch.tensor(moving.case.grad)
    point, changes = as_tensors(moving.point), as_tensors(moving.changes)

    def gradients(grad, *point):
        return torch.func.vjp(function, *point)[1](grad)

    tangent = torch.func.jvp(function, point, changes)[1]
    forward = torch.func.jvp(lambda *a: gradients(grad, *a), point, changes)[1]
    backward = torch.func.vjp(gradients, grad, *point)[1](changes)
    moving.check([tangent, *forward, *backward], 2 * [moving.tangent, *moving.curvature])


def test_transforms_compose(random):
    image, flow = torch.tensor(random.standard_normal((2, 1, 2, 2, 3)))

    def loss(flow):
        return opsc.torch.flow_warp(image * flow, flow).square().sum()

    steps = 1e-6 * torch.eye(flow.numel(), dtype=flow.dtype).reshape(-1, *flow.shape)
    slopes = torch.vmap(torch.func.grad(loss))
    expected = (slopes(flow + steps) - slopes(flow - steps)).reshape(2 * flow.shape) / 2e-6
    modes = torch.func.jacfwd, torch.func.jacrev
    found = [outer(inner(loss))(flow) for outer in modes for inner in modes]
    found += [torch.autograd.functional.hessian(loss, flow, vectorize=v) for v in (False, True)]
    torch.testing.assert_close(found, [expected] * len(found), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16], ids=str)
def test_a_gradient_penalty_in_half_precision(narrow, random):
    def penalty(dtype):
        image, flow = (t.to(dtype).requires_grad_() for t in given)
        output = opsc.torch.flow_warp(image, flow)
        (slope,) = torch.autograd.grad(output.sum(), flow, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [image, flow])

    given = torch.tensor(random.standard_normal((2, 1, 2, 4, 4))).to(narrow)
    expected = [gradient.to(narrow) for gradient in penalty(torch.float64)]
    torch.testing.assert_close([*penalty(narrow)], expected, atol=0.1, rtol=0.02)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.usefixtures("torchscript")
def test_a_stored_trace_has_them_too():
    stored, image = io.BytesIO(), torch.full((1, 1, 1, 1), 3.0, requires_grad=True)
    torch.jit.save(torch.jit.trace(lambda x: opsc.torch.correlation(x, x, 1, 0), image), stored)
    square = torch.jit.load(io.BytesIO(stored.getvalue()))
    (slope,) = torch.autograd.grad(square(image).sum(), image, create_graph=True)
    assert slope == 6 and torch.autograd.grad(slope.sum(), image)[0] == 2
    with forward_ad.dual_level():
        output = square(forward_ad.make_dual(image, torch.ones_like(image)))
        assert forward_ad.unpack_dual(output).tangent == 6


@each(("case", "position"), WITHOUT_TANGENTS)
def test_other_operators_name_themselves(case, position):
    inputs = [tensor.detach() for tensor in tensors(case)]
    function = case.moving(lambda *a: floats(adapter(case)(*a)).square().sum(), inputs, [position])
    x = inputs[position]
    for derivative in (
        lambda: torch.autograd.functional.hvp(function, x, x),
        lambda: torch.func.grad(lambda x: torch.func.grad(function)(x).sum())(x),
        lambda: torch.autograd.functional.jacobian(
            function, x, vectorize=True, strategy="forward-mode"
        ),
        lambda: torch.func.jvp(function, (x,), (x,)),
        lambda: torch.func.jvp(torch.vmap(function), (x[None],), (x[None],)),
    ):
        with pytest.raises(NotImplementedError, match=f"{case.name}.* second derivative"):
            derivative()


@pytest.mark.skipif(not _versions.BATCHES, reason="an older PyTorch takes no rule for vmap")
@pytest.mark.parametrize("case", [c for c in ONE_EACH if c.has("static_shapes")], ids=repr)
def test_vmap_is_quiet(case, capfd):
    first, *others = [tensor.detach() for tensor in tensors(case)]
    batch = torch.stack([first, first.flip(0)], 1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*batching rule")
        results = torch.vmap(lambda x: adapter(case)(x, *others), 1)(batch)
    assert "batching rule" not in capfd.readouterr().err
    for result, expected in zip(results, adapter(case)(first.flip(0), *others), strict=True):
        assert torch.equal(result[1], expected)


def test_a_third_derivative():
    def cube(x):
        image = x.expand(1, 1, 1, 1)
        return opsc.torch.correlation(image, image * x, 1, 0).sum()

    for first, second, third in itertools.product([torch.func.jacfwd, torch.func.jacrev], repeat=3):
        assert third(second(first(cube)))(torch.tensor(2.0)) == 6


@pytest.mark.parametrize("case", ONE_EACH, ids=repr)
def test_an_input_without_a_gradient_is_constant_in_forward_mode(case):
    inputs = tensors(case)
    for position, x in enumerate(inputs):
        if x.is_floating_point() and position not in case.positions:
            run = case.moving(lambda *a: adapter(case)(*a)[-1].sum(), inputs, [position])
            if not run(x.clone().requires_grad_()).grad_fn or case.differentiable:
                tangent = torch.func.jvp(lambda x, run=run: run(x) + x.sum(), (x,), (x,))[1]
                with forward_ad.dual_level():
                    assert forward_ad.unpack_dual(run(forward_ad.make_dual(x, x))).tangent is None
                assert tangent == x.sum()


def test_vmap_over_nothing_says_so():
    with pytest.raises(ValueError, match="empty batch"):
        torch.vmap(opsc.torch.boxes_to_corners)(torch.ones(0, 5))
