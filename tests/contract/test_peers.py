"""Live comparison with the CPU kernels of the full mmcv and torchvision. See `.ci/frameworks`."""

import importlib
import inspect

import numpy as np
import pytest
from cases import as_tuple, assert_matches
from records import RECORDS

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
