"""Live comparison with the CPU kernels of mmcv, torchvision and spconv. See `.ci/frameworks`."""

import importlib
import inspect
import re

import numpy as np
import pytest
from cases import ROOT, as_tuple, assert_matches
from records import RECORDS
from records.sparse import random_sites

pytestmark = pytest.mark.peers


def compare(record, peer, ops):
    import torch

    compared = 0
    for case in record.cases:
        inputs = case.inputs(np.float32)
        tensors = [torch.tensor(a, requires_grad=k in record.gradients) for k, a in inputs.items()]
        if (theirs := peer(ops, *tensors, **case.options)) is None:
            continue
        theirs = as_tuple(theirs)
        if theirs[0].requires_grad:
            leaves = [tensor for tensor in tensors if tensor.requires_grad]
            theirs += torch.autograd.grad(theirs[0], leaves, torch.tensor(case.grad).float())
        ours = case.run(inputs)[: len(theirs)]
        assert_matches(ours, [tensor.detach().numpy() for tensor in theirs], np.float32, 1e-4)
        compared += 1
    assert compared


@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.mmcv], ids=repr)
def test_mmcv(record):
    kernel = importlib.import_module("mmcv._ext").psamask_forward
    assert inspect.isbuiltin(kernel), "install() has run, so this would compare opsc with itself"
    compare(record, record.mmcv, importlib.import_module("mmcv.ops"))


@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.torchvision], ids=repr)
def test_torchvision(record):
    compare(record, record.torchvision, importlib.import_module("torchvision.ops"))


@pytest.mark.parametrize("kernel", [1, 3, (3, 1, 1)])
@pytest.mark.parametrize(
    ("kind", "stride"), [("SubMConv3d", 1), ("SparseConv3d", 1), ("SparseConv3d", 2)]
)
def test_spconv_weights_by_the_recipe_in_the_docs(kind, stride, kernel, random):
    import spconv.pytorch as spconv
    import torch

    import opsc.torch

    torch.set_num_threads(1)  # on more, spconv's CPU build gives wrong rows
    theirs, ours = (
        getattr(m, kind)(4, 6, kernel, stride, bias=False) for m in (spconv, opsc.torch)
    )
    recipe = {}
    exec(
        re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/operators/sparse.md").read_text())[-1],
        recipe,
    )
    ours.load_state_dict(recipe["converted"](ours, theirs.state_dict()))
    arguments = torch.randn(40, 4), torch.tensor(random_sites(random, 40, (5, 6, 7))), [5, 6, 7], 2
    with torch.no_grad():
        expected = theirs(spconv.SparseConvTensor(*arguments))
        found = ours(opsc.torch.SparseConvTensor(*arguments))
    torch.testing.assert_close(found.dense(), expected.dense())


def test_spconv_saves_networks_that_the_stand_in_runs(python):
    arguments = ROOT / "tests/spconv_networks.py", "saved.pt"
    assert python(*arguments) == "29 spconv\n"
    assert python("-m", "opsc", "run", *arguments) == "29 opsc\n"
