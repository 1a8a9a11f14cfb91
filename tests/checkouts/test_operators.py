"""Repositories that need one operator or a few, unchanged."""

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


FLOWNET = """
from adapters.test_compat_correlations import flownet_by_shifts
from correlation_package.correlation import Correlation

leaves, options = [leaf(2, 5, 12, 16), leaf(2, 5, 12, 16)], (20, 1, 20, 1, 2)  # FlowNetC's
compare(Correlation(*options)(*leaves), flownet_by_shifts(*leaves, *options), leaves, 1e-10)
"""

RAFT = """
from argparse import Namespace
from raft import RAFT

model = RAFT(Namespace(small=False, mixed_precision=False)).eval().cuda()
images, flows = 255 * torch.rand(2, 1, 3, 128, 160).cuda(), []
for model.args.alternate_corr in (True, False):
    flows.append(model(*images, iters=3)[-1])
assert flows[1].abs().mean() > 0.1
compare(*flows, [model.fnet.conv2.weight], 2e-3)
"""

ROTATED_IOU = """
import numpy; numpy.int = int
import opsc.torch, oriented_iou_loss as theirs

def boxes(fields):
    return ((torch.rand(2, 200, fields) + 0.2) * 2).cuda().requires_grad_()

flat, solid = [boxes(5), boxes(5)], [boxes(7), boxes(7)]
compare(theirs.cal_iou(*flat)[0], opsc.torch.diff_iou_rotated_2d(*flat), flat, 1e-3)
compare(theirs.cal_iou_3d(*solid), opsc.torch.diff_iou_rotated_3d(*solid), solid, 1e-3)

def exact(first, second):
    iou = opsc.torch.diff_iou_rotated_2d(first, second)
    union = (first[..., 2:4].prod(2) + second[..., 2:4].prod(2)) / (1 + iou)
    return iou, theirs.box2corners_th(first), theirs.box2corners_th(second), union

losses = {loss: loss(*flat)[0] for loss in (theirs.cal_giou, theirs.cal_diou)}
theirs.cal_iou = exact
for loss, found in losses.items():
    compare(found, loss(*flat)[0], flat, 1e-3)
"""

GROUNDING_DINO = """
import copy, sys, types
# The package's own first files would import its whole model.
for name in ("groundingdino.models", "groundingdino.models.GroundingDINO"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [f"{sys.argv[1]}/{name.replace('.', '/')}"]
from groundingdino.models.GroundingDINO import ms_deform_attn as theirs

layer = theirs.MultiScaleDeformableAttention(16, 2, 2, 3, batch_first=True).double()
torch.nn.init.normal_(layer.sampling_offsets.weight)
leaves = [torch.rand(shape).double().requires_grad_() for shape in [(2, 30, 16), (2, 30, 2, 2)]]

def run(device):
    given = [*leaves, torch.tensor([[6, 4], [3, 2]]), torch.tensor([0, 24])]
    query, *others = [tensor.to(device) for tensor in given]
    named = dict(zip(["reference_points", "spatial_shapes", "level_start_index"], others))
    return copy.deepcopy(layer).to(device)(query, **named).cpu()

found = run(sys.argv[2])
theirs.multi_scale_deformable_attn_pytorch = theirs.multi_scale_deformable_attn_pytorch.__wrapped__
compare(found, run("cpu"), leaves, 1e-10)
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("folder", "script", "count"),
    [
        ("flownet2-pytorch/networks", FLOWNET, 1),
        ("RAFT/core", RAFT, 1),
        ("Rotated_IoU", ROTATED_IOU, 4),
        ("GroundingDINO", GROUNDING_DINO, 1),
    ],
    ids=["flownet2", "RAFT", "Rotated_IoU", "GroundingDINO"],
)
def test_a_caller(checkout, launch, launch_on_gpu, folder, script, count, device):
    run, folder = launch if device == "cpu" else launch_on_gpu, checkout(folder)
    assert run(folder, "-c", COMPARE + script, folder, device).count("equal") == count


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
