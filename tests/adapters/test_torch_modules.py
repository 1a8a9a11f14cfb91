"""The classes of opsc.torch."""

import inspect
import pickle

import numpy as np
import pytest
from cases import as_tuple, assert_matches
from records import SHORT

torch = pytest.importorskip("torch")

from torch_cases import run_both_ways, tensors  # noqa: E402

import opsc.torch  # noqa: E402

CONVOLUTIONS = {
    "deform_conv2d": "DeformConv2d",
    "modulated_deform_conv2d": "ModulatedDeformConv2d",
    "masked_conv2d": "MaskedConv2d",
}


def module_can_take(case):
    """Options that opsc adds to mmcv's are keyword-only, and the modules lack them."""
    parameters = inspect.signature(case.function).parameters
    options = case.mmcvs_options
    added = [key for key in options or () if parameters[key].kind is inspect.Parameter.KEYWORD_ONLY]
    return case.record.module and options is not None and not added


@pytest.mark.parametrize("case", [case for case in SHORT if module_can_take(case)], ids=repr)
def test_modules_pass_on_their_options_and_survive_pickling(case):
    arrays = dict(zip(case.arrays, tensors(case)))
    held = {
        key: arrays.pop(key).detach() for key in ["weight"] if key in arrays
    }  # a loss's, by class
    module = case.record.module(opsc.torch, **case.mmcvs_options, **held)
    stored = pickle.dumps(module)
    assert b"opsc.torch" in stored and b"opsc.torch._" not in stored
    restored = pickle.loads(stored)
    results = run_both_ways(case, lambda *inputs: as_tuple(restored(*inputs)), arrays.values())
    assert_matches(results, case.expected[: len(case.expected) - len(held)], np.float64)


@pytest.mark.parametrize("case", [c for c in SHORT if c.name in CONVOLUTIONS], ids=repr)
def test_convolution_modules(case):
    given = dict(zip(case.arrays, tensors(case)))
    parameters = {key: given.pop(key) for key in ("weight", "bias") if key in given}
    outputs, _, *kernel = parameters["weight"].shape
    kind = getattr(opsc.torch, CONVOLUTIONS[case.name])
    options = case.options | {"bias": "bias" in parameters}
    module = kind(given["input"].shape[1], outputs, kernel, **options).double()
    module.load_state_dict(parameters)
    results = [module(*given.values())]
    if case.differentiable:
        leaves = [*[t for t in given.values() if t.requires_grad], *module.parameters()]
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
