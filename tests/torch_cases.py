"""The records' cases as calls on tensors."""

import functools

import numpy as np
import pytest
import torch
from cases import as_tuple
from records import ONE_EACH

import opsc.torch
from opsc.torch import _versions

every_operator = pytest.mark.parametrize("case", ONE_EACH, ids=repr)
compiles = pytest.mark.skipif(not _versions.COMPILES, reason="an older PyTorch breaks the graph")


def tensors(case, dtype=np.float64, device="cpu"):
    return [
        torch.tensor(array, device=device).requires_grad_(name in case.record.gradients)
        for name, array in case.inputs(dtype).items()
    ]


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
        results += torch.autograd.grad(output, leaves, torch.tensor(case.grad).to(output))
    return [result.detach().cpu().numpy() for result in results]


def derived(entry):
    """The function of tensors that has the NumPy function's arguments and results."""
    return opsc.torch._functions.DERIVED[entry.name]
