"""`python -m opsc run`, the choice between a stand-in and the real module, and --cuda-as-cpu."""

import sys

import pytest

torch = pytest.importorskip("torch")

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

COPIES = """
import copy, numpy as np, torch
from torch import nn

device, model = torch.device("cuda"), nn.Linear(2, 2).cuda()
weight = model.weight
moves = '''
x.cuda(); x.to("cuda"); x.to(0); x.to(device); x.to(device=device, dtype=x.dtype); x.pin_memory()
x.to(copy.deepcopy(device)); x.to(torch.device(device))
x.type(torch.cuda.FloatTensor); x.type("torch.cuda.FloatTensor")
x.cpu(); x.to("cpu"); x.to(torch.device("cpu")); x.type(torch.FloatTensor)
torch.as_tensor(x, device=device); torch.as_tensor(x.numpy(), device="cuda")
torch.asarray(x, device=device); torch.cuda.FloatTensor(x.numpy())
x.untyped_storage().cuda()
'''
class Rewrapped(torch.Tensor):  # as torchvision's are
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result.as_subclass(cls) if func is torch.Tensor.to else result

x = torch.ones(2)
assert x.as_subclass(Rewrapped).cuda().data_ptr() != x.data_ptr()
for move in moves.strip().replace("\\n", ";").split(";"):
    assert eval(move).data_ptr() != x.data_ptr(), move
for same in (x.to(x.device), x.to(x.dtype), x.to(x), x.type(x.dtype), torch.as_tensor(x)):
    assert same is x
assert torch.as_tensor(x.numpy(), device="cpu").data_ptr() == x.data_ptr()
assert x.cuda().device == device and isinstance(x.cuda(), torch.cuda.FloatTensor)
assert x.type() == "torch.FloatTensor" and torch.cuda.LongTensor.dtype == torch.int64

best = {name: value.cpu() for name, value in model.state_dict().items()}
optimizer = torch.optim.SGD(model.parameters(), 1.0)
model.to(device).cpu().cuda()(x.to(device)).sum().backward()
optimizer.step()
assert model.weight is weight and torch.equal(weight, best["weight"] - 1)

shared = torch.ones(1).share_memory_()
assert shared.to("cpu") is shared and not shared.cuda().is_shared()
assert nn.LazyLinear(3).cuda().to(device).cpu()(x).shape == (3,)
assert x.to_sparse().cuda().cpu().is_sparse
assert torch.equal(torch.vmap(lambda row: row.cuda().cpu())(x), x)
torch.compile(lambda x: x.to("cuda").mul_(2) + x.cpu().mul_(3), backend="aot_eager")(x)
assert x.tolist() == [1, 1]
"""

STAYS = """
import torch

device = torch.device("cuda")
leaf = torch.zeros(2, device=device, requires_grad=True)
model = torch.nn.Linear(2, 2).to(device)
for tensor in (leaf, model.weight, torch.ones(2).cuda()[1:], torch.cuda.FloatTensor(2)):
    assert tensor.cuda() is tensor and tensor.to(device) is tensor
x = torch.ones(2)
for copied in (x.to(leaf.device), x.to(leaf), x.type_as(leaf)):
    assert copied is not x
"""

RANDOM = """
import torch
from torch import cuda

def draw():
    return torch.nn.functional.dropout(torch.ones(99).cuda()).tolist()

for seed in (cuda.manual_seed, cuda.manual_seed_all, cuda.random.manual_seed, torch.manual_seed):
    assert (seed(5), draw())[1] == (seed(5), draw())[1] != draw() and cuda.initial_seed() == 5
state, states, first = cuda.get_rng_state(), cuda.get_rng_state_all(), draw()
cuda.set_rng_state(state)
assert draw() == first
cuda.set_rng_state_all(states)
cuda.set_rng_state(torch.zeros(16, dtype=torch.uint8))  # a real GPU's
assert draw() == first
cuda.seed()
assert cuda.initial_seed() != 5
"""

QUESTIONS = """
import gc, threading, weakref, torch
from torch import cuda

free, total = cuda.mem_get_info()
assert 0 < free <= total == cuda.get_device_properties(0).total_memory
assert cuda.get_device_capability() == (0, 0) and cuda.is_bf16_supported()
cuda.reset_accumulated_memory_stats(), cuda.ipc_collect(), cuda.memory_summary()
with cuda.Stream() as stream, cuda.nvtx.range("step"):
    stream.synchronize()
torch.set_default_tensor_type(cuda.DoubleTensor)
assert torch.ones(1).dtype == torch.float64

gc.disable()
thread = threading.Thread(target=int)
thread.start(), thread.join()
thread = weakref.ref(thread)
assert thread() is None
"""
INSTALL = "import opsc.compat; opsc.compat.install(cuda_as_cpu=True)"


def test_cuda_as_cpu_copies_draws_and_answers_as_a_gpu_would(python):
    python("-c", INSTALL + COPIES + RANDOM + QUESTIONS)


@pytest.mark.skipif(torch.__version__ < "2.2", reason="older PyTorch forgets a storage's marks")
def test_what_was_put_on_the_gpu_is_known_to_be_there(python):
    python("-c", INSTALL + STAYS)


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


def test_a_finder_may_lack_find_spec(python):
    script = """
import sys

class Older:
    def find_module(self, name, path=None):
        return None

sys.meta_path.append(Older())
import importlib.util
print(importlib.util.find_spec("DCNv3").origin)
"""
    assert python("-m", "opsc", "run", "-c", script).endswith("dcnv3.py\n")


def test_a_shell_script_is_run_as_one(python, tmp_path):
    (tmp_path / "train").write_text("#!/no/such/python\nimport sys; print(sys.argv[1])")
    assert python("-m", "opsc", "run", "train", "a") == "a\n"
    if sys.platform == "win32":
        (tmp_path / "train.bat").write_text("@echo %1 %_OPSC_STAND_INS%")
        assert python("-m", "opsc", "run", "train.bat", "a") == "a plain\n"
        return
    for name, first_line in [("train.sh", "#!/bin/sh"), ("job", "#!/bin/sh"), ("bare.sh", "")]:
        (tmp_path / name).write_text(f"{first_line}\necho $1 $_OPSC_STAND_INS")
        assert "Permission denied" in python("-m", "opsc", "run", name, fails=True)
        (tmp_path / name).chmod(0o755)
        assert python("-m", "opsc", "run", f"./{name}", "a") == "a plain\n"
    assert python("-m", "opsc", "run", sys.executable, "-c", "print(1)") == "1\n"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["PIPE", "XFSZ"])
def test_a_command_does_not_inherit_the_signals_that_python_ignores(python, name):
    python("-m", "opsc", "run", "sh", "-c", f"ulimit -c 0; kill -{name} $$", fails=True)
