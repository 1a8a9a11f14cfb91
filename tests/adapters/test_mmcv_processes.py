"""`python -m opsc.mmcv`, a late or failed install(), and SyncBatchNorm in a process group."""

import ctypes
import os
import subprocess
import sys
import venv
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
    path = f"site{os.pathsep}{Path(opsc.__file__).parents[1]}"
    for options in ("-O -m opsc.mmcv", "-Om opsc.mmcv", "-W ignore -Omopsc.mmcv", "-O -mopsc.mmcv"):
        assert python(*options.split(), "-m", "script", PYTHONPATH=path) == "the user False\n"


def test_the_command_runs_a_console_script_by_name(python, tmp_path):
    (tmp_path / "test_it.py").write_text(IN_WORKERS + "\ndef test_it(): assert iou() == 1")
    (tmp_path / "pytest").mkdir()
    (tmp_path / "pytest/notes.txt").touch()
    assert "1 passed" in python("-m", "opsc.mmcv", "pytest", "-q", "test_it.py")


def test_the_command_leaves_an_interpreter_without_opsc_alone(python, tmp_path):
    """`OPSC_TEST_OLD_PYTHON` may name one that is too old for opsc."""
    venv.create(tmp_path / "other", symlinks=os.name != "nt")
    bare = str(next(tmp_path.glob("other/*/python.exe" if os.name == "nt" else "other/bin/python")))
    for name in ("mmcv", "torch", "sitecustomize"):
        (tmp_path / f"site/{name}").mkdir(parents=True)
        (tmp_path / f"site/{name}/__init__.py").write_text(f"NAME = '{name}'")
    inner = "import mmcv, sitecustomize; print(mmcv.NAME, sitecustomize.NAME)"
    for other in filter(None, [bare, os.environ.get("OPSC_TEST_OLD_PYTHON")]):
        script = f"""
import os, subprocess
os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0] + os.pathsep + "site"
subprocess.run([{other!r}, "-c", {inner!r}], stderr=subprocess.STDOUT)"""
        assert python("-m", "opsc.mmcv", "-c", script) == "mmcv sitecustomize\n"


LATE = """
import importlib.util, warnings, mmcv, opsc.mmcv
lite = importlib.util.find_spec("mmcv._ext") is None
{}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    opsc.mmcv.install()
print(*[str(w.message).split()[0] for w in caught if "install()" in str(w.message)])
"""


def test_a_late_install_mends_what_it_can(python, tmp_path):
    (tmp_path / "simple.py").write_text(
        "try: from mmcv.ops import nms3d\nexcept ImportError: nms3d = None"
    )
    script = LATE.format("import mmcv.cnn.bricks.transformer as bricks, simple")
    script += "print(bricks.MultiScaleDeformableAttention.__name__, simple.nms3d is mmcv.ops.nms3d)"
    assert python("-c", script) == "\nMultiScaleDeformableAttention True\n"


def test_a_late_install_warns_of_the_rest(python, tmp_path):
    (tmp_path / "flagged.py").write_text("try: import mmcv.ops\nexcept ImportError: SLOW = True")
    attempt = "try: from mmcv import ops\nexcept ImportError: ops = None\n"
    (tmp_path / "derived.py").write_text(attempt + "FAST = ops is not None")
    script = LATE.format(attempt + "import flagged, derived") + "print(lite, ops.__name__)\n"
    (tmp_path / "script.py").write_text(script + attempt + "FAST = bool(ops)")
    assert python("script.py") in ("flagged derived\nTrue mmcv.ops\n", "\nFalse mmcv.ops\n")
    assert python("-c", LATE.format("")) == "\n"


def test_a_failed_install_changes_nothing_and_can_be_repeated(python):
    script = """
import sys, torch, mmcv, opsc.mmcv
from opsc.mmcv import _table
_table.REPLACEMENTS["mmcv.ops.voxelize"]["Voxelization.forward"] = _table.Applied(print)
try:
    opsc.mmcv.install()
except AttributeError:
    extension = sys.modules.get("mmcv._ext")
    print(hasattr(mmcv.ops.nms3d, "__wrapped__"), hasattr(extension, "__getattr__"))
del _table.REPLACEMENTS["mmcv.ops.voxelize"]["Voxelization.forward"]
opsc.mmcv.install()
print(mmcv.ops.soft_nms(torch.ones(1, 4), torch.ones(1))[1].item())
"""
    assert python("-c", script) == "False False\n0\n"


def test_the_command_fails_as_its_script_does(python):
    assert python("-m", "opsc.mmcv", "-c", "raise SystemExit('no data')", fails=True) == "no data\n"
    assert python("-m", "opsc.mmcv", fails=True).startswith(
        "usage: python -m opsc.mmcv [--gpu] SCRIPT"
    )


@pytest.mark.parametrize("status", [0, 7, *[0xC0000005] * (os.name == "nt")])
def test_the_command_passes_on_awkward_arguments_and_the_status(status):
    words = ["a b", 'say "hi"', "C:\\folder\\", "", "%PATH% $HOME *", "caf\xe9 \u70b9"]
    code = f"import sys; print(ascii(sys.argv[1:])); sys.exit({ctypes.c_int32(status).value})"
    command = [sys.executable, "-m", "opsc.mmcv", "-c", code, *words]
    result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, ascii(words) + "\n")


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback")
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
