"""Deformable-DETR, InternImage and Pointnet2_PyTorch, unchanged."""

import pytest

pytestmark = pytest.mark.checkouts

COMPARE = """
import torch
torch.manual_seed(0)

def leaf(*shape):
    return torch.rand(shape, dtype=torch.float64).cuda().requires_grad_()

def compare(kernel, plain, leaves, tolerance):
    grad = torch.randn_like(plain)
    found, expected = ([y, *torch.autograd.grad(y, leaves, grad)] for y in (kernel, plain))
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
    print("equal")
"""

ATTENTION = """
from functions.ms_deform_attn_func import MSDeformAttnFunction, ms_deform_attn_core_pytorch

shapes, starts = torch.tensor([[6, 4], [3, 2]]).cuda(), torch.tensor([0, 24]).cuda()
value, locations, weights = leaves = leaf(2, 30, 2, 8), leaf(2, 9, 2, 2, 4, 2), leaf(2, 9, 2, 2, 4)
kernel = MSDeformAttnFunction.apply(value, shapes, starts, locations, weights, 2)
compare(kernel, ms_deform_attn_core_pytorch(value, shapes, locations, weights), leaves, 1e-10)
"""

# The plain function places its grid in float32.
DCNV3 = """
from ops_dcnv3.functions.dcnv3_func import DCNv3Function, dcnv3_core_pytorch

for last in {}:
    taps, options = 9 - sum(last), (3, 3, 2, 2, 1, 1, 1, 1, 2, 4, 1.7)
    leaves = leaf(2, 8, 7, 8), leaf(2, 4, 4, 4 * taps), leaf(2, 4, 4, 2 * taps)
    kernel = DCNv3Function.apply(*leaves, *options, 256, *last)
    compare(kernel, dcnv3_core_pytorch(*leaves, *options, *last), leaves, 1e-4)
"""

POINTNET = """
import torch
from pointnet2_ops.pointnet2_modules import PointnetFPModule, PointnetSAModuleMSG

torch.manual_seed(0)
down = PointnetSAModuleMSG(32, [0.3, 0.6], [8, 16], [[3, 16], [3, 16]]).cuda()
up, head = PointnetFPModule([35, 16]).cuda(), torch.nn.Conv1d(16, 1, 1).cuda()
points, losses = torch.rand(2, 256, 3).cuda(), []
features = points.mT.contiguous()
optimizer = torch.optim.Adam([*down.parameters(), *up.parameters(), *head.parameters()], 0.01)
for _ in range(30):
    centres, pooled = down(points, features)
    loss = (head(up(points, centres, features, pooled))[:, 0] - points.norm(dim=2)).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step(), losses.append(loss.item())
print(losses[-1] < losses[0] / 10 and all(p.grad.any() for p in down.parameters()))
"""


def test_deformable_detr(checkout, launch):
    assert (
        launch(checkout("Deformable-DETR") / "models/ops", "-c", COMPARE + ATTENTION) == "equal\n"
    )


@pytest.mark.parametrize(("copy", "calls"), [("classification", [[0], [1]]), ("detection", [[]])])
def test_internimage(checkout, launch, copy, calls):
    printed = launch(checkout("InternImage") / copy, "-c", COMPARE + DCNV3.format(calls))
    assert printed == "equal\n" * len(calls)


def test_pointnet2_ops(checkout, launch):
    assert launch(checkout("Pointnet2_PyTorch") / "pointnet2_ops_lib", "-c", POINTNET) == "True\n"
