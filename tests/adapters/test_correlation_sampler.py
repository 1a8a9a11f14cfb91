"""The stand-ins for spatial-correlation-sampler, against its own CPU build."""

import itertools

import pytest

pytestmark = pytest.mark.peers

RUN = """
import sys, torch, spatial_correlation_sampler as package
import spatial_correlation_sampler_backend as backend

torch.manual_seed(0)
results = [package.__file__, backend.__file__]
for options in {}:
    inputs = torch.randn(2, 2, 3, 9, 8, dtype=torch.float64, requires_grad=True)
    output = package.SpatialCorrelationSampler(*options)(*inputs)
    results.append([output, torch.autograd.grad(output, inputs, output)])
torch.save(results, sys.argv[1])
"""
KERNELS, PATCHES, STRIDES = [1, 2, (3, 2)], [1, 4, (3, 2), (2, 5)], [1, (2, 3)]
OPTIONS = [*itertools.product(KERNELS, PATCHES, STRIDES, [0, (2, 1)], [1, (1, 2)], [1, (3, 2)])]
WITHOUT = """
import opsc.compat, opsc.compat._table as table
from opsc._imports import provide
for name in {}:
    provide(name, str(table.STAND_INS / table._EXTENSIONS[name]), lambda: False)
"""


@pytest.mark.parametrize("hidden", [["_backend"], ["_backend", ""]], ids=["backend", "package"])
def test_results_and_gradients_are_its_own(hidden, python, tmp_path):
    import torch

    names = [f"spatial_correlation_sampler{ending}" for ending in hidden]
    python("-c", "import opsc.compat; opsc.compat.install()" + RUN.format(OPTIONS), "theirs.pt")
    python("-c", WITHOUT.format(names) + RUN.format(OPTIONS), "ours.pt")
    ours, theirs = (torch.load(tmp_path / name) for name in ("ours.pt", "theirs.pt"))
    assert [sum("_stand_ins" in file for file in r[:2]) for r in (ours, theirs)] == [len(names), 0]
    torch.testing.assert_close(ours[2:], theirs[2:], atol=1e-5, rtol=1e-5)
