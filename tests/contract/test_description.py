"""An operator made for this test uses every part of a description, in NumPy and each adapter."""

import importlib
from dataclasses import dataclass

import numpy as np
import pytest
from cases import assert_matches

import opsc
from opsc._core import registry
from opsc._core.call import Call
from opsc._core.checks import check_shape, number
from opsc._core.description import Float, Index, Operator, Typed, Unknown

EVENTS = []


@dataclass(eq=False, repr=False)
class Rectify(Operator):
    """relu(scale * values[indices] + bias), the sum of its squares, and how many are positive."""

    scale: float

    name = "test_rectify"
    inputs = {
        "values": Float(grad=True),
        "indices": Index(into="values"),
        "bias": Float(grad=True, optional=True),
    }
    outputs = {"count": Typed(), "rectified": Float(grad=True), "energy": Float(grad=True)}
    saved = {"positive": Typed(dtype=np.int64), "kept": Float()}

    @classmethod
    def parse(cls, scale):
        return cls(number("scale", scale))

    def shapes(self, values, indices, bias):
        check_shape("indices", indices, "M")
        positive = (Unknown("positive", room=indices[0] // 2),)
        return [(), indices, (), positive, positive]

    def forward(self, call, values, indices, bias):
        assert indices.dtype == np.int64
        EVENTS.append("forward")
        rectified = np.maximum(self.scale * values[indices] + (0 if bias is None else bias), 0)
        positive = np.flatnonzero(rectified)
        energy = np.asarray(rectified @ rectified)
        return np.array(len(positive)), rectified, energy, positive, rectified[positive]

    def backward(self, grads, inputs, saved, needed):
        EVENTS.append(list(needed))
        (values, indices, _), (positive, kept) = inputs, saved
        by_sum = np.zeros(len(indices))
        by_sum[positive] = grads[0][positive] + 2 * kept * grads[1]
        return [self.scale * np.bincount(indices, by_sum, len(values)), None, by_sum]


def rectify(values, indices, bias=None, scale=2.0):
    return Call(Rectify.parse(scale), values, indices, bias).forward()


DESCRIPTION = registry.Description(rectify, Rectify)
INDICES, BIAS = np.array([0, 2, 2, 1]), np.array([0.5, -9, -8, 0.25])
# The saved arrays have room for two positive results.
FEW, MANY = np.array([1.0, -2, 3]), np.array([1.0, 2, 5])


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(registry.DESCRIPTIONS, "rectify", DESCRIPTION)
    EVENTS.clear()


def slopes(values, bias):
    """Of 3 * rectified.sum() + energy, by hand."""
    rectified = np.maximum(2 * values[INDICES] + bias, 0)
    by_bias = (rectified > 0) * (3 + 2 * rectified)
    return [2 * by_bias @ np.eye(3)[INDICES], by_bias]


def loss(function, *inputs):
    _, rectified, energy = function(*inputs)
    return 3 * rectified.sum() + energy


def test_numpy():
    _, pullback = opsc.vjp(rectify, FEW, INDICES.astype(np.uint8), BIAS)
    by_values, by_indices, by_bias = pullback((3, 1))
    assert_matches([by_values, by_bias], slopes(FEW, BIAS), np.float64)
    assert by_indices is None and pullback((None, 1), wrt="bias")[0] is None
    assert EVENTS == ["forward", [True, False, True], [False, False, True]]
    assert opsc.gradcheck(rectify, MANY, INDICES, BIAS) and opsc.gradcheck(rectify, MANY, INDICES)
    with pytest.raises(ValueError, match="tuple of 2"):
        pullback(np.ones(4))


def test_the_derived_backward_function():
    by_values, by_bias = DESCRIPTION.backward((np.full(4, 3), 1), FEW, INDICES)
    assert_matches([by_values], slopes(FEW, 0)[:1], np.float64)
    assert by_bias is None


@pytest.mark.parametrize(
    ("indices", "error"),
    [
        ([3], ValueError),
        ([-1], ValueError),
        (np.uint64([2**64 - 1]), ValueError),
        ([0.0], TypeError),
    ],
)
def test_indices_are_checked(indices, error):
    with pytest.raises(error, match="indices must hold"):
        rectify(FEW, indices)
    assert rectify(FEW, [])[1].shape == (0,)


@pytest.fixture(scope="module")
def in_torch():
    pytest.importorskip("torch")
    library = importlib.import_module("opsc.torch._library")
    library.REGISTRATIONS[Rectify.name] = library.Registration(Rectify)
    return DESCRIPTION.adapt("opsc.torch", importlib.import_module("opsc.torch._apply").apply)


@pytest.mark.parametrize("way", ["eager", "func", "compiled"])
@pytest.mark.parametrize("values", [FEW, MANY], ids=["few", "many"])
@pytest.mark.parametrize("bias", [BIAS, None], ids=["frozen bias", "no bias"])
def test_torch(way, values, bias, in_torch):
    import torch

    others = torch.tensor(INDICES).int(), None if bias is None else torch.tensor(bias)

    def function(values):
        return loss(in_torch, values, *others)

    if way == "func":
        gradient = torch.func.grad(function)(torch.tensor(values))
    else:
        torch.compiler.reset()
        run = torch.compile(function, backend="aot_eager") if way == "compiled" else function
        leaf = torch.tensor(values, requires_grad=True)
        (gradient,) = torch.autograd.grad(run(leaf), leaf)
    assert_matches([gradient.numpy()], slopes(values, 0 if bias is None else bias)[:1], np.float64)
    assert EVENTS[-1] == [True, False, False]
    if way == "eager" or (values is FEW and bias is BIAS):
        assert EVENTS.count("forward") == 1


@pytest.mark.parametrize(("values", "forwards"), [(FEW, 1), (MANY, 2)], ids=["few", "many"])
def test_jax(values, forwards):
    jax = pytest.importorskip("jax")
    function = DESCRIPTION.adapt("opsc.jax", importlib.import_module("opsc._jax").apply)
    gradient = jax.jit(jax.grad(lambda bias: loss(function, values, INDICES, bias)))(BIAS)
    assert_matches([np.asarray(gradient)], slopes(values, BIAS)[1:], np.float32)
    assert ["forward"] * forwards + [[False, False, True]] == EVENTS
    gradient = jax.grad(lambda values: function(values, INDICES)[2])(values)
    expected = DESCRIPTION.backward((None, 1), values, INDICES)[:1]
    assert_matches([np.asarray(gradient)], expected, np.float32)


def test_autograd():
    autograd = pytest.importorskip("autograd")
    function = DESCRIPTION.adapt("opsc.autograd", importlib.import_module("opsc._autograd").apply)
    gradient = autograd.grad(lambda bias: loss(function, FEW, INDICES, bias))(BIAS)
    assert_matches([gradient], slopes(FEW, BIAS)[1:], np.float64)
    assert ["forward", *[[False, False, True]] * 2] == EVENTS
