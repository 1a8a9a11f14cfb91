"""PyTorch's counter of floating-point operations."""

import pytest

torch = pytest.importorskip("torch")

from torch.utils import flop_counter  # noqa: E402

import opsc.torch  # noqa: E402

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.4", reason="an older PyTorch takes no formulas"
)
ones, ops = torch.ones, opsc.torch
TABLE = torch.tensor([[0, -1, 2], [-1, -1, 1]], dtype=torch.int32)
IMAGE, OFFSET, WEIGHT = (2, 4, 5, 6), (2, 18, 3, 4), (6, 4, 3, 3)
# A function, the shapes of its inputs, and its multiply-adds.
CALLS = {
    "deform_conv2d": (ops.deform_conv2d, [IMAGE, OFFSET, WEIGHT], 24 * 216),
    "modulated_deform_conv2d": (
        ops.modulated_deform_conv2d,
        [IMAGE, OFFSET, (2, 9, 3, 4), WEIGHT, (6,)],
        24 * 216,
    ),
    "sparse_conv": (lambda x, w: ops.sparse_conv(x, TABLE, w), [(3, 4), (2, 4, 5)], 3 * 20),
    "carafe": (lambda *a: ops.carafe(*a, 3, 1, 2), [IMAGE, (2, 9, 10, 12)], 960 * 9),
    "correlation": (lambda *a: ops.correlation(*a, 3, 2), [IMAGE, IMAGE], 24 * 25 * 36),
    "correlation_lookup": (
        lambda *a: ops.correlation_lookup(*a, ones(2, 2, 5, 6), 1),
        [IMAGE, IMAGE],
        60 * 9 * 4,
    ),
    "multi_scale_deformable_attn": (
        lambda v, *a: ops.multi_scale_deformable_attn(v, torch.tensor([[2, 3]]), None, *a),
        [(1, 6, 2, 4), (1, 3, 2, 1, 5, 2), (1, 3, 2, 1, 5)],
        30 * 4,
    ),
    "assign_score_withk": (
        lambda *a: ops.assign_score_withk(*a, ones(1, 5, 3, dtype=torch.long)),
        [(1, 5, 3, 2), (1, 9, 2, 4), (1, 9, 2, 4)],
        30 * 4,
    ),
}


def flops(function, *arguments):
    with flop_counter.FlopCounterMode(display=False) as counter:
        function(*arguments)
    return counter.get_total_flops()


@pytest.mark.parametrize("name", CALLS)
def test_both_passes_count(name):
    function, shapes, multiply_adds = CALLS[name]
    inputs = [ones(shape, requires_grad=True) for shape in shapes]
    assert flops(function, *inputs) == 2 * multiply_adds
    assert flops(lambda: function(*inputs).sum().backward()) == 6 * multiply_adds
    frozen = [tensor.detach() for tensor in inputs[1:]]
    assert flops(lambda: function(inputs[0], *frozen).sum().backward()) == 4 * multiply_adds


def test_convolutions_count_as_pytorchs_own():
    image, weight, mask = ones(IMAGE), ones(6, 2, 3, 3), ones(2, 3, 4)
    expected = flops(lambda: torch.conv2d(image, weight, groups=2))
    assert flops(lambda: ops.deform_conv2d(image, ones(OFFSET), weight, groups=2)) == expected
    mask[0] = 0
    assert flops(lambda: ops.masked_conv2d(image, mask, weight, None, groups=2)) == expected // 2


def test_a_table_without_values_counts_as_full():
    with torch._subclasses.FakeTensorMode():
        table = ones(2, 3, dtype=torch.int32)
        assert flops(ops.sparse_conv, ones(3, 4), table, ones(2, 4, 5)) == 2 * 6 * 20


def test_the_counter_may_be_imported_later(python):
    script = """
import sys, torch
was_imported = "torch.utils.flop_counter" in sys.modules
import opsc.torch
assert was_imported or "torch.utils.flop_counter" not in sys.modules
from torch.utils.flop_counter import flop_registry
assert torch.ops.opsc.correlation in flop_registry
"""
    python("-c", script)
