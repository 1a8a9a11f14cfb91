"""The pool follows PyTorch's settings."""

import ctypes
import sys

import pytest

torch = pytest.importorskip("torch")

import opsc.torch  # noqa: E402

LENDS_THREADS = sys.platform == "linux" and hasattr(
    ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all"
)


def _in_worker(boxes):
    return opsc.torch.box_iou_rotated(boxes[0], boxes[0]), opsc.get_num_threads()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers_use_one_thread():
    opsc.set_num_threads(2)
    scenes = torch.rand(4, 50, 5)
    expected = [opsc.torch.box_iou_rotated(boxes, boxes) for boxes in scenes]
    loader = torch.utils.data.DataLoader(scenes, num_workers=2, collate_fn=_in_worker, timeout=60)
    for (iou, threads), wanted in zip(loader, expected, strict=True):
        assert torch.equal(iou, wanted) and threads == 1


def test_helper_threads_flush_denormals_when_the_caller_does():
    tiny, ones = torch.full((1, 8, 96, 96), 1e-40), torch.ones(1, 8, 96, 96)
    opsc.set_num_threads(4)
    try:
        for flushes in [False, True] * 10:
            torch.set_flush_denormal(flushes)
            zeros = opsc.torch.correlation(tiny, ones, max_displacement=0).view(torch.int32) == 0
            assert zeros.all() if flushes else not zeros.any()
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.native
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("setting", "helpers"),
    [("", "0 0 5" if LENDS_THREADS else "0 2 5"), ("opsc.set_num_threads(6)", "5 5 5")],
)
def test_calls_keep_within_torchs_threads(setting, helpers, python):
    script = f"""
import os, torch, opsc.torch
{setting}
image = torch.ones(1, 32, 64, 64, requires_grad=True)
grad = torch.ones(1, 9, 9, 64, 64)
def started_by(threads, call):
    torch.set_num_threads(threads)
    torch.ones(2**20).sum()  # starts PyTorch's own
    before = len(os.listdir("/proc/self/task"))
    call()
    return len(os.listdir("/proc/self/task")) - before
step = lambda: torch.autograd.grad(opsc.torch.correlation(image, image, 1, 4), image, grad)
array = image.detach().numpy()
counts = [started_by(1, step), started_by(3, step)]
counts.append(started_by(1, lambda: opsc.correlation(array, array, 1, 4)))
print(*[sum(counts[: i + 1]) for i in range(3)])
"""
    assert python("-c", script, PYTHON_CPU_COUNT="6") == helpers + "\n"


@pytest.mark.native
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(
    ("in_parent", "in_child"),
    [("ours()", "theirs(); ours()"), ("theirs(); ours()", "ours()"), ("theirs()", "ours()")],
)
def test_no_forked_child_hangs_for_our_use_of_torchs_threads(in_parent, in_child, python):
    script = f"""
import os, signal, torch
torch.set_num_threads(3)
image = torch.from_numpy(__import__("numpy").ones((1, 32, 64, 64), "f"))
def ours():
    import opsc.torch
    assert opsc.torch.correlation(image, image, 1, 4).numpy().max() == 32
def theirs():
    assert torch.ones(2**20).sum() == 2**20
{in_parent}
if os.fork() == 0:
    signal.alarm(60)
    {in_child}
    os._exit(0)
{in_parent}
print(os.wait()[1])
"""
    assert python("-c", script, PYTHON_CPU_COUNT="6") == "0\n"


def test_lent_threads_take_the_callers_float_modes_and_keep_their_own(monkeypatch):
    monkeypatch.setattr(opsc._runtime, "threads_were_chosen", False)
    tiny, ones = torch.full((1, 8, 96, 96), 1e-40), torch.ones(1, 8, 96, 96)
    try:
        torch.set_flush_denormal(True)
        assert not opsc.torch.correlation(tiny, ones, max_displacement=0).view(torch.int32).any()
    finally:
        torch.set_flush_denormal(False)
    assert (tiny * ones).view(torch.int32).all()
