"""`python -m opsc run`, the choice between a stand-in and the real module, and --cuda-as-cpu."""

import sys

import pytest

pytest.importorskip("torch")

pytestmark = pytest.mark.native

IN_WORKERS = """
import multiprocessing, sys

def version():
    import importlib.metadata, spconv, torch
    return spconv.__version__, importlib.metadata.version("DCNv3"), torch.ones(1).cuda().is_cuda

if __name__ == "__main__":
    print(sys.argv[1:], {"numpy", "torch", "opsc"} & set(sys.modules))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(version))
"""

CUDA_CODE = """
import concurrent.futures, io, zipfile, torch, torch.distributed as dist
from torch.utils.checkpoint import checkpoint

def made():
    x = torch.ones(2)
    return [
        x.cuda(), x.cuda(0, non_blocking=True), x.to("cuda"), x.to(0), x.to("cuda:1", torch.half),
        x.to(device=torch.device("cuda", 1)), x.new_zeros(2, device="cuda"), x.pin_memory(),
        x.type(torch.cuda.FloatTensor), x.type("torch.cuda.LongTensor"),
        x.type(dtype="torch.cuda.IntTensor"),
        torch.tensor([1], device=0), torch.empty(1, pin_memory=True),
        torch.cuda.FloatTensor(2, 3), torch.cuda.IntTensor(x.shape),
        torch.nn.Linear(1, 1).cuda().to("cuda").weight, torch.nn.Linear(1, 1, device="cuda").weight,
    ]

class Custom(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, grad: made() and grad * torch.full((1,), 2, device="cuda"))

assert all(t.is_cpu and not t.is_cuda for t in made()) and made()[4].dtype == torch.half
assert concurrent.futures.ThreadPoolExecutor().submit(made).result()
leaf = torch.ones(1, requires_grad=True)
checkpoint(lambda x: made() and Custom.apply(x).exp(), leaf, use_reentrant=False).backward()
assert leaf.grad > 14 and torch.autograd.grad(Custom.apply(leaf), leaf)[0] == 2
with torch.device("cuda"):
    assert torch.ones(1).is_cpu

@getattr(torch.jit, "script", lambda function: function)  # the newest PyTorch has none
def scripted(x):
    return x + torch.tensor([1.0], device=x.device) + torch.zeros(1)
assert scripted(leaf) == 2 and torch.compile(lambda x: x + 1, backend="aot_eager")(leaf) == 2

file, on_gpu = io.BytesIO(), io.BytesIO()
torch.save({"weight": torch.arange(3.0)}, file)
with zipfile.ZipFile(file) as source, zipfile.ZipFile(on_gpu, "w") as target:
    for name in source.namelist():
        target.writestr(name, source.read(name).replace(b"\\3\\0\\0\\0cpu", b"\\6\\0\\0\\0cuda:0"))
assert b"cuda:0" in on_gpu.getvalue()
for place in (None, "cuda", lambda storage, _: storage.cuda()):
    assert torch.load(io.BytesIO(on_gpu.getvalue()), place)["weight"].sum() == 3

torch.cuda.set_device(3 % torch.cuda.device_count()), torch.cuda.synchronize()
torch.cuda.manual_seed_all(0), torch.cuda.empty_cache(), torch.cuda.max_memory_allocated()
stream, start, end = torch.cuda.Stream(), torch.cuda.Event(True), torch.cuda.Event(True)
start.record()
with torch.cuda.stream(stream), torch.cuda.device(0), torch.random.fork_rng():
    torch.cuda.current_stream().wait_stream(stream), leaf.record_stream(stream), end.record()
assert start.elapsed_time(end) > 0 and not torch.cuda.is_available()

dist.init_process_group("nccl", "file://" + __file__ + ".group", world_size=1, rank=0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda(), device_ids=[0])
model(leaf.cuda()).backward()
dist.barrier(device_ids=[torch.cuda.current_device()])
print(dist.get_backend(), model.module.weight.grad.item())
"""


def test_the_command_reaches_spawned_workers_and_imports_nothing_itself(python, tmp_path):
    (tmp_path / "script.py").write_text(IN_WORKERS)
    printed = python("-Om", "opsc", "run", "--cuda-as-cpu", "script.py", "--cuda-as-cpu")
    assert printed.splitlines() == ["['--cuda-as-cpu'] set()", "2.3.8 1.1 False"]
    assert "CUDA" in python("-m", "opsc", "run", "script.py", fails=True)


def test_the_command_installs_for_mmcv_too(python):
    pytest.importorskip("mmcv")
    script = "import torch, mmcv.ops; print(mmcv.ops.knn(1, torch.ones(1, 1, 3)).item())"
    assert python("-m", "opsc", "run", "-c", script) == "0\n"


@pytest.mark.parametrize("launched", [False, True])
def test_cuda_as_cpu(python, tmp_path, launched):
    first = "import opsc.compat; opsc.compat.install(); opsc.compat.install(cuda_as_cpu=True)"
    (tmp_path / "script.py").write_text(first * (not launched) + CUDA_CODE)
    command = ["-m", "opsc", "run", "--cuda-as-cpu"] * launched
    loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    environment = {"GLOO_SOCKET_IFNAME": loopback} if loopback else {}
    assert python(*command, tmp_path / "script.py", **environment) == "gloo 1.0\n"


@pytest.mark.parametrize(
    ("has_gpu", "cuda_as_cpu", "real"),
    [
        (False, False, "DCNv3 version"),
        (True, False, "DCNv3 spconv cumm version"),
        (True, True, "version"),
    ],
)
def test_an_installed_module_is_used_where_it_can_work(
    python, tmp_path, has_gpu, cuda_as_cpu, real
):
    (tmp_path / "pcdet").mkdir()
    (tmp_path / "MultiScaleDeformableAttention").mkdir()  # a source tree
    for name in ("DCNv3", "spconv", "cumm", "pcdet/version"):
        (tmp_path / f"{name}.py").write_text("print(__name__.split('.')[-1], end=' ')")
    script = f"""
import sys, torch, opsc.compat
torch.cuda.is_available = lambda: {has_gpu}
opsc.compat.install({cuda_as_cpu})
assert not {{"spconv", "DCNv3", "opsc.torch"}} & set(sys.modules)
import DCNv3, spconv, cumm, pcdet.version
from MultiScaleDeformableAttention import ms_deform_attn_forward
"""
    assert python("-c", script).strip() == real
