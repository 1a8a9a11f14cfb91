"""Two CUDA devices for PyTorch's CPU build. Import this before PyTorch; it needs g++.

Their tensors keep their numbers in host memory, where the emulated driver can reach them, and
refuse to mix with other devices' as real ones do. PyTorch's own operators run their CPU kernels at
once, whatever the stream. Any other operator goes to the kernel that it registered for CUDA.
"""

# ruff: noqa: E402  # PyTorch looks for the hooks only once, so they come before its import

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
import types
from pathlib import Path

import emulated_driver as driver

# Autograd wants a device guard and hooks, which Python cannot register.
HOOKS = """#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/FakeGuardImpl.h>
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::FakeGuardImpl<c10::DeviceType::CUDA>)
namespace at {
struct CUDAHooks : CUDAHooksInterface {
    CUDAHooks(CUDAHooksArgs) {}
    void init() const override {}
    bool isBuilt() const override { return true; }
    bool hasPrimaryContext(DeviceIndex) const override { return true; }
    Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}"""


def load_hooks():
    root = Path(importlib.util.find_spec("torch").origin).parent
    command = ["g++", "-std=c++20", "-shared", "-fPIC", "-xc++", "-"]
    for prefix in root, sys.prefix:  # conda keeps some of it in the second
        command += [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    command += ["-lc10", "-ltorch_cpu"]
    digest = hashlib.sha256(f"{os.getuid()} {command} {HOOKS}".encode()).hexdigest()[:12]
    name = f"pretend-cuda-{importlib.metadata.version('torch')}-{digest}.so"
    library = Path(tempfile.gettempdir(), name)
    if not library.exists() or library.stat().st_uid != os.getuid():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*command, "-o", f"{folder}/{name}"], input=HOOKS.encode(), check=True)
            os.replace(f"{folder}/{name}", library)  # so that no process sees half a file
    ctypes.CDLL(str(library))


if driver.library() is None:
    raise ImportError(
        "pretend_cuda needs the emulated libcuda.so.1: run tools/build_emulated_driver.py, "
        "and put its folder on LD_LIBRARY_PATH"
    )
if "torch" in sys.modules:
    raise ImportError("pretend_cuda must be imported before torch")
load_hooks()

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from opsc._imports import when_imported

aten, Key, CPU = torch.ops.aten, torch._C.DispatchKey, torch.device("cpu")
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
UNWRITTEN = {aten.empty, aten.empty_strided, aten.empty_like, aten.new_empty}
UNWRITTEN |= {aten.new_empty_strided, aten.empty_permuted}
PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm}
own_storage = torch.Tensor.untyped_storage


class Pretend(torch.Tensor):
    """The numbers are in its storage's `host`, so that they follow views and `.data = ...`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, *args, **(kwargs or {}))

    def untyped_storage(self):
        return own_storage(self).host

    def data_ptr(self):
        start = self.untyped_storage().data_ptr()
        return start + self.storage_offset() * self.element_size() if self.numel() else 0

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return self.detach().cpu().numpy(force=True)

    def __repr__(self):
        return f"{on_host(self)} on {self.device}"

    def __format__(self, spec):
        return format(self.item(), spec) if self.ndim == 0 else super().__format__(spec)

    def __coerce_same_metadata_as_tangent__(self, metadata, expected_type=None):
        return self  # a compiled backward expects a plain tensor, and this will do

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self))  # which says whether it is a parameter
        return copy

    def __reduce_ex__(self, protocol):
        """It comes back on the CPU, since `torch.load` refuses to call anything of ours."""
        return self.detach().cpu().requires_grad_(self.requires_grad).__reduce_ex__(protocol)


def place(tensor, storage, like, key):
    layout = like.storage_offset(), like.shape, like.stride()
    aten.set_.source_Storage_storage_offset._op_dk(key, tensor, storage, *layout)
    torch._C._set_neg(tensor, like.is_neg())
    torch._C._set_conj(tensor, like.is_conj())
    return tensor


def on_host(tensor):
    empty = torch.empty(0, dtype=tensor.dtype, device=CPU)
    return place(empty, tensor.untyped_storage(), tensor, Key.CPU)


def on_device(host, device, inputs, tensor=None):
    """Makes `tensor`, or a new one, stand for `host`. A view shares its input's storage."""
    memory = host.untyped_storage()
    base = next((each for each in inputs if each.untyped_storage() is memory), None)
    if tensor is None:
        with torch._C._InferenceMode((host if base is None else base).is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                Pretend, [0], dtype=host.dtype, device=device, storage_size=memory.nbytes()
            )
    storage = own_storage(tensor if base is None else base)
    storage.host = memory
    if graph := current_stream(device).graph:
        graph.memory.append(memory)
    return place(tensor, storage, host, Key.Meta)


def check_devices(func, args, kwargs):
    """CPU tensors may be indices, and scalars that are only read."""
    operands = [args[0], args[2:]] if func.overloadpacket in INDEXING else [args, kwargs]
    tensors = [each for each in tree_leaves(operands) if isinstance(each, torch.Tensor)]
    devices = {each.device for each in tensors if each.ndim}
    devices |= {each.device for each in tree_leaves([args, kwargs]) if isinstance(each, Pretend)}
    if func._schema.is_mutable and args and isinstance(args[0], torch.Tensor):
        devices.add(kwargs.get("out", args[0]).device)
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device in {func}: {found}")


def run_on_host(func, args, kwargs):
    # Autocast asks these for a change of dtype, which only their CUDA kernels make.
    if func in (aten._softmax.default, aten._log_softmax.default) and args[2]:
        return func(args[0].float(), args[1], False)
    if func in (aten._softmax_backward_data.default, aten._log_softmax_backward_data.default):
        return func(*args[:3], args[0].dtype).to(args[3])
    if func is aten._efficientzerotensor.default:  # which has no memory
        return aten.zeros(*args, **kwargs)
    # Tensor cores sum halves in float32, and a CPU without its own would take minutes over them.
    if func.overloadpacket in PRODUCTS and args[0].element_size() == 2 and not kwargs:
        wide = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args))
        return tree_map_only(torch.Tensor, lambda result: result.to(args[0].dtype), wide)
    results = func(*args, **kwargs)
    if func.overloadpacket in UNWRITTEN:
        results.untyped_storage().fill_(255)
    return results


def run_again(results, func, args, kwargs):
    if func.overloadpacket not in UNWRITTEN:
        for old, new in zip(tree_leaves(results), tree_leaves(run_on_host(func, args, kwargs))):
            if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                old.copy_(new)


@torch._disable_dynamo
def dispatch(func, /, *args, **kwargs):
    if func.namespace not in ("aten", "prims", "torchvision"):
        return func._op_dk(Key.CUDA, *args, **kwargs)
    if func is aten._has_compatible_shallow_copy_type.default:
        return all(isinstance(each, Pretend) for each in args)
    if func is aten.record_stream.default:
        return None
    composite = Key.CompositeImplicitAutograd  # which inference mode passes on whole
    if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), composite):
        return func._op_dk(composite, *args, **kwargs)

    inputs = [each for each in tree_leaves([args, kwargs]) if isinstance(each, Pretend)]
    device = kwargs.get("device") or inputs[0].device
    if device.type == "cuda":
        device = torch.device("cuda", index_of(device))
        kwargs |= {"device": CPU} if "device" in kwargs else {}
    if func.overloadpacket in COPIES:
        source, target = (args[1], args[0].device) if len(args) > 1 else (args[0], device)
        if {source.device.type, target.type} == {"cpu", "cuda"} and source.numel():
            driver.note("download" if source.is_cuda else "upload")
    elif func is aten._local_scalar_dense.default:
        driver.note("download")
    else:
        check_devices(func, args, kwargs)

    hosts = {id(each): on_host(each) for each in inputs}
    host_args, host_kwargs = tree_map_only(Pretend, lambda each: hosts[id(each)], (args, kwargs))
    results = run_on_host(func, host_args, host_kwargs)
    if device.type == "cuda" and (graph := current_stream(device).graph) and not func.is_view:
        again = functools.partial(run_again, results, func, host_args, host_kwargs)
        graph.memory.append(driver.capture_call(again))
    if func is aten.copy_.default:
        return args[0]
    if device.type != "cuda":
        return results
    # An input that comes back was written to, and may have been resized.
    written = {id(hosts[id(each)]): each for each in inputs}
    return tree_map_only(
        torch.Tensor, lambda host: on_device(host, device, inputs, written.get(id(host))), results
    )


# The other factories are made of these. `torch.tensor` copies and reads with subclasses turned off.
LIBRARY = torch.library.Library("aten", "IMPL")
for func in [
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.tril_indices.default,
    aten.triu_indices.default,
    aten._efficientzerotensor.default,
    aten.copy_.default,
    aten._local_scalar_dense.default,
]:
    LIBRARY.impl(func, functools.partial(dispatch, func), "CUDA")


def index_of(device=None):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is None or index < 0:
        return torch._C._accelerator_getDeviceIndex()  # the guard's, which `.cuda()` reads
    if index >= driver.DEVICES:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return index


def set_device(device):
    """Returns the previous one."""
    previous = index_of()
    torch._C._accelerator_setDeviceIndex(index_of(device))
    set_stream(current_stream())
    return previous


def synchronize(device=None):
    driver.note("wait")


class Stream:
    handles = itertools.count(0x1000, 0x10)

    def __init__(self, device=None, priority=0, *, handle=None):
        self.device = torch.device("cuda", index_of(device))
        self.cuda_stream = next(self.handles) if handle is None else handle
        self.graph = None  # the one that it is capturing

    def wait_stream(self, other):
        """What was launched on a stream while it was current has already run."""

    wait_event = wait_stream
    synchronize = synchronize


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.time = None

    def record(self, stream=None):
        self.time = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.time - self.time)

    synchronize = synchronize


DEFAULT_STREAMS = [Stream(index, handle=0) for index in range(driver.DEVICES)]


class PerThread(threading.local):
    def __init__(self):
        self.streams = list(DEFAULT_STREAMS)


THREAD = PerThread()


def current_stream(device=None):
    return THREAD.streams[index_of(device)]


def set_stream(stream):
    THREAD.streams[stream.device.index] = stream
    driver.use_stream(stream.device.index, stream.cuda_stream)


@contextlib.contextmanager
def on_stream(stream):
    stream = stream or current_stream()
    previous = current_stream(stream.device)
    with torch.cuda.device(stream.device):
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(previous)


class CUDAGraph:
    """PyTorch's own operators also run in the capture, which is how their shapes are known."""

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self.memory, self.stream = [], current_stream()
        self.stream.graph = self
        driver.begin_capture(self.stream.device.index, self.stream.cuda_stream)

    def capture_end(self):
        self.stream.graph = None
        self.replay = driver.end_capture()


@contextlib.contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    synchronize()
    with on_stream(stream or Stream()):
        graph.capture_begin()
        try:
            yield
        finally:
            graph.capture_end()


def properties(device=None):
    major, minor = [(8, 6), (7, 5)][index_of(device)]
    return types.SimpleNamespace(name="Emulated GPU", major=major, minor=minor, total_memory=2**33)


def legacy_constructor(on_cpu):
    """A class, as it is also used in annotations."""
    return type(on_cpu.__name__, (), {"__new__": lambda cls, *args: on_cpu(*args).cuda()})


vars(torch.cuda).update(
    FloatTensor=legacy_constructor(torch.FloatTensor),
    IntTensor=legacy_constructor(torch.IntTensor),
    _lazy_init=lambda: None,
    is_available=lambda: True,
    is_bf16_supported=lambda including_emulation=True: True,
    device_count=lambda: driver.DEVICES,
    get_device_properties=properties,
    current_device=lambda: index_of(),
    set_device=set_device,
    _exchange_device=lambda index: set_device(index),  # dynamo tells these apart by identity
    _maybe_exchange_device=lambda index: set_device(index),
    Stream=Stream,
    Event=Event,
    stream=on_stream,
    set_stream=set_stream,
    current_stream=current_stream,
    default_stream=lambda device=None: DEFAULT_STREAMS[index_of(device)],
    synchronize=synchronize,
    _sleep=lambda cycles: None,
    CUDAGraph=CUDAGraph,
    graph=capture,
    is_current_stream_capturing=lambda: current_stream().graph is not None,
    reset_peak_memory_stats=lambda device=None: None,
    # Random numbers come from the CPU's generator.
    manual_seed=lambda seed: torch.default_generator.manual_seed(seed),
    manual_seed_all=lambda seed: torch.default_generator.manual_seed(seed),
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: torch.set_rng_state(state),
)
torch._C._cuda_getCurrentRawStream = lambda index: current_stream(index).cuda_stream
torch._subclasses.FakeTensorMode.avoid_device_init = True  # or tracing would make real constants
# A parameter cannot change its class through `.data`.
torch.__future__.set_swap_module_params_on_conversion(True)
run_backward = torch.autograd._engine_run_backward


def run_backward_on_this_thread(*args, **kwargs):
    """Autograd's own threads would not know the current stream."""
    with torch.autograd.set_multithreading_enabled(False):
        return run_backward(*args, **kwargs)


def allow_eager_path(module):
    module._PLAIN_TYPES += (Pretend,)


def allow_as_compiled_input(builder):
    """Dynamo then traces them as plain CUDA tensors."""
    variables, infer = builder.VariableBuilder, builder.infer_subclass_type
    for trace_numpy in False, True:
        variables._type_dispatch_impl(trace_numpy)[Pretend] = variables.wrap_tensor
    builder.infer_subclass_type = lambda value: None if type(value) is Pretend else infer(value)


torch.autograd._engine_run_backward = run_backward_on_this_thread
when_imported("opsc.torch._tensors", allow_eager_path)
when_imported("torch._dynamo.variables.builder", allow_as_compiled_input)
