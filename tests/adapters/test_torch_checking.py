"""opsc.testing on candidates in PyTorch."""

import numpy as np
import pytest
from records import DESCRIPTIONS

torch = pytest.importorskip("torch")

from torch_cases import derived  # noqa: E402

import opsc  # noqa: E402
from opsc.testing import cases, check  # noqa: E402


@pytest.mark.parametrize("entry", DESCRIPTIONS.values(), ids=DESCRIPTIONS)
def test_every_operator_passes_in_bfloat16_by_autograd(entry):
    check(derived(entry), entry.function, framework="torch", dtype=torch.bfloat16)


def grid_sample(input, coords, padding="zeros"):
    """PyTorch's own kernel, which rounds each place twice."""
    size = coords.new_tensor(input.shape[:1:-1])
    grid = (2 * coords.movedim(1, -1) + 1) / size - 1
    return torch.nn.functional.grid_sample(input, grid, "bilinear", padding, False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_float32_kernel_of_pytorchs_meets_the_tolerances(dtype):
    """Its rounding chooses the side of a whole pixel's kink."""
    chosen = [case for case in cases(opsc.sample_bilinear) if case.name != "whole pixels"]
    check(grid_sample, opsc.sample_bilinear, cases=chosen, framework="torch", dtype=dtype)


def gather(features, indices):
    return features.gather(2, indices[:, None].expand(-1, features.shape[1], -1))


@pytest.mark.parametrize("dtype", ["bfloat16", torch.float16, np.float32, None], ids=str)
def test_the_candidate_gets_tensors_of_the_named_dtype(dtype):
    seen = set()

    def backward(grad, features, indices):
        seen.add((grad.dtype, features.dtype, indices.dtype, features.requires_grad))
        sums = torch.zeros(features.shape, dtype=torch.float64)
        return sums.scatter_add(2, indices[:, None].expand(grad.shape), grad.double()).to(grad)

    check(gather, opsc.gather_points, backward=backward, framework="torch", dtype=dtype)
    floats = {"bfloat16": torch.bfloat16, np.float32: torch.float32, None: torch.float64}
    assert seen == {(*[floats.get(dtype, dtype)] * 2, torch.int64, False)}


def test_a_result_that_is_a_tensor_is_read_for_any_framework():
    check(lambda *arrays: gather(*map(torch.tensor, arrays)).bfloat16(), opsc.gather_points)


def test_a_wrong_or_missing_gradient_from_autograd():
    def steeper(features, indices):
        return gather(2 * features - features.detach(), indices)

    def constant(features, indices):
        return gather(features.detach(), indices)

    with pytest.raises(AssertionError, match=r"the gradient of features is \S+ at"):
        check(steeper, opsc.gather_points, framework="torch")
    with pytest.raises(AssertionError, match=r"features is missing\. .* wrt="):
        check(constant, opsc.gather_points, framework="torch")
    check(constant, opsc.gather_points, framework="torch", wrt=())
