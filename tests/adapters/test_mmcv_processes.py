"""`python -m opsc.mmcv`, and SyncBatchNorm with and without a process group."""

from pathlib import Path

import pytest

import opsc

pytest.importorskip("torch")
pytest.importorskip("mmcv")

pytestmark = pytest.mark.native

IN_WORKERS = """
import multiprocessing, sys

def iou():
    import torch
    from mmcv.ops import diff_iou_rotated_2d
    return diff_iou_rotated_2d(torch.ones(1, 1, 5), torch.ones(1, 1, 5)).item()

if __name__ == "__main__":
    print(sys.argv, "numpy" in sys.modules)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(iou))
"""

IN_A_GROUP = """
import sys, torch, torch.distributed as dist
from mmcv.ops import SyncBatchNorm

def compare(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    for mode, split in [("default", 2), ("N", 1), ("N", 0)]:
        torch.manual_seed(0)
        whole, grad = torch.randn(2, 4, 3, 5).double()
        own = slice(split, None) if rank else slice(split)
        ours, plain = SyncBatchNorm(3, stats_mode=mode).double(), torch.nn.BatchNorm1d(3).double()
        plain.load_state_dict(ours.state_dict())
        part = whole[own].clone().requires_grad_()
        output, expected = ours(part), plain(whole.requires_grad_())
        output.backward(grad[own]), expected.backward(grad)
        torch.testing.assert_close([output, part.grad], [expected[own], whole.grad[own]])
        for mean, total in zip(ours.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(2 * mean.grad, total.grad)
        torch.testing.assert_close(ours.running_mean, plain.running_mean)
        if mode == "default":
            torch.testing.assert_close(ours.running_var, plain.running_var)
    dist.barrier()  # the group is left alive, as PyTorch 2.1 can deadlock in freeing one

if __name__ == "__main__":
    torch.multiprocessing.start_processes(compare, nprocs=2, start_method="fork")
    print("equal")
"""


def test_the_command_reaches_spawned_workers(python, tmp_path):
    (tmp_path / "script.py").write_text(IN_WORKERS)
    printed = python("-m", "opsc.mmcv", "script.py", "-h", "a b")
    assert printed.splitlines() == ["['script.py', '-h', 'a b'] False", "1.0"]


def test_the_command_keeps_pythons_options_and_the_users_sitecustomize(python, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("OWNER = 'the user'")
    (tmp_path / "script.py").write_text(
        "import sitecustomize; print(sitecustomize.OWNER, __debug__)"
    )
    path = f"site:{Path(opsc.__file__).parents[1]}"
    assert python("-O", "-m", "opsc.mmcv", "-m", "script", PYTHONPATH=path) == "the user False\n"


def test_the_command_fails_as_its_script_does(python):
    assert python("-m", "opsc.mmcv", "-c", "raise SystemExit('no data')", fails=True) == "no data\n"
    assert python("-m", "opsc.mmcv", fails=True).startswith("usage: python -m opsc.mmcv SCRIPT")


def test_sync_batch_norm_in_two_processes_equals_one_whole_batch(python, tmp_path):
    (tmp_path / "script.py").write_text(IN_A_GROUP)
    printed = python("-m", "opsc.mmcv", "script.py", tmp_path / "group", GLOO_SOCKET_IFNAME="lo")
    assert printed.endswith("equal\n")


@pytest.mark.parametrize(
    "options", [{}, {"affine": False}, {"track_running_stats": False}], ids=str
)
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5, 2)], ids=str)
def test_sync_batch_norm_without_a_group_is_batch_norm(torch, shape, options):
    from mmcv.ops import SyncBatchNorm

    ours = SyncBatchNorm(3, **options).double()
    plain = (torch.nn.BatchNorm1d if len(shape) == 2 else torch.nn.BatchNorm2d)(3, **options)
    plain.double().load_state_dict(ours.state_dict())
    input, grad = torch.randn(2, *shape, dtype=torch.float64, requires_grad=True)

    def train_and_predict(layer):
        output = layer(input)
        gradients = torch.autograd.grad(output, [input, *layer.parameters()], grad)
        return output, gradients, layer.state_dict(), layer.eval()(input)

    torch.testing.assert_close(train_and_predict(ours), train_and_predict(plain))
