"""Importing this sends what asks for CUDA to the CPU, for the rest of the process.

Devices in arguments are changed by a ``TorchFunctionMode``, as a wrapper around a factory function
would break TorchScript. PyTorch keeps such a mode for one thread, and turns it off inside a
``backward``, so it is entered again in both.
"""

import contextlib
import ctypes
import functools
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

from opsc._imports import Change, make_changes
from opsc.compat._moves import GPU, HOST, arrived, is_on_gpu, moved, must_copy, named

_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"
_TENSOR: Any = torch.Tensor
_GET_DEVICE = _TENSOR.device.__get__


class _GpuType(type):
    """Of ``torch.cuda.FloatTensor`` and its kin."""

    on_cpu: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        tensor = cls.on_cpu(*args, **kwargs)
        if args and isinstance(args[0], torch.Tensor):
            return tensor
        if args and isinstance(args[0], np.ndarray):  # whose memory the CPU's type shares
            tensor = tensor.clone()
        return arrived(tensor, GPU)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.on_cpu)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.on_cpu, name)


def _type_and_device(kind: Any) -> tuple[Any, Any]:
    """A tensor type names a device, and a dtype does not."""
    if isinstance(kind, _GpuType):
        return kind.on_cpu, GPU
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        return kind.replace("torch.cuda.", "torch."), GPU
    return kind, HOST if isinstance(kind, str | type) else None


def _device_of(target: Any) -> Any:
    """Of the first argument of ``to``, which may also be a tensor or a dtype."""
    return GPU if is_on_gpu(target) else named(target)


def _device(*args: Any, **kwargs: Any) -> Any:
    device = named(args[0] if args else kwargs.get("type", kwargs.get("device")))
    return device if device is GPU or device is HOST else torch.device(*args, **kwargs)


def _with_named_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The positional arguments of ``to`` for the CPU, and the device that it asks for."""
    if not args:
        return args, _device_of(kwargs.get("device", kwargs.get("tensor")))
    return (named(args[0]), *args[1:]), _device_of(args[0])


def _to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    args, device = _with_named_device(args, kwargs)
    return moved(tensor, _TENSOR.to(tensor, *args, **kwargs), device)


def _parse_to(*args: Any, **kwargs: Any) -> Any:
    """A module's ``to`` passes the device that this returns on to each of its tensors."""
    args, device = _with_named_device(args, kwargs)
    parsed, *rest = torch._C._nn._parse_to(*args, **kwargs)
    return (device if device is GPU or device is HOST else parsed, *rest)


def _cpu(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return moved(tensor, _TENSOR.cpu(tensor, *args, **kwargs), HOST)


def _cuda(
    tensor: torch.Tensor, device: object = None, non_blocking: bool = False, **kwargs: Any
) -> Any:
    return _to(tensor, GPU, **kwargs)


def _type(tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    dtype, device = _type_and_device(dtype)
    return moved(tensor, _TENSOR.type(tensor, dtype, *args, **kwargs), device)


def _type_as(tensor: torch.Tensor, other: torch.Tensor) -> Any:
    return moved(tensor, _TENSOR.type_as(tensor, other), _device_of(other))


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    device = named(device)
    tensor = torch.as_tensor(data, dtype=dtype, device=device)
    if isinstance(data, np.ndarray) and device is GPU:
        tensor = tensor.clone()
    return moved(data, tensor, device)


def _asarray(obj: Any, **kwargs: Any) -> Any:
    if kwargs.get("copy") is None and must_copy(obj, kwargs.get("device")):
        return arrived(torch.asarray(obj, **{**kwargs, "copy": True}), kwargs["device"])
    return torch.asarray(obj, **kwargs)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.device: _device,
    torch.as_tensor: _as_tensor,
    torch.asarray: _asarray,
    torch._C._nn._parse_to: _parse_to,
    _TENSOR.cpu: _cpu,
    _TENSOR.to: _to,
    _TENSOR.type: _type,
    _TENSOR.type_as: _type_as,
}


class _CudaAsCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if "device" in kwargs:
            kwargs["device"] = named(kwargs["device"])
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        if (replacement := _REPLACEMENTS.get(func)) is not None:
            return replacement(*args, **kwargs)
        if func == _GET_DEVICE and is_on_gpu(args[0]):
            return GPU
        return arrived(func(*args, **kwargs), kwargs.get("device"))


def _in_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with _CudaAsCpu():
            return function(*args, **kwargs)

    return run


class _Engine:
    def __init__(self, engine: Any) -> None:
        self._engine, self.run_backward = engine, _in_mode(engine.run_backward)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


def _nothing(*args: object, **kwargs: object) -> None:
    pass


def _clone(self: Any, *args: object, **kwargs: object) -> Any:
    return self.clone()


class _Finished:
    """A stream or an event. On the CPU, all work is done when its call returns."""

    synchronize = wait = wait_event = wait_stream = __exit__ = _nothing
    time = 0.0

    def __enter__(self) -> "_Finished":
        return self

    def query(self) -> bool:
        return True

    def record(self, stream: object = None) -> None:
        self.time = time.perf_counter()

    def record_event(self, event: Any = None) -> Any:
        event = event or _Finished()
        event.record()
        return event

    def elapsed_time(self, end: "_Finished") -> float:
        return 1000 * (end.time - self.time)


def _made_by(kind: type, make: Callable[[], Any]) -> type:
    """Still a class, and of the same kind, as PyTorch's compiler checks on import."""
    return type(kind.__name__, (kind,), {"__new__": lambda *args, **kwargs: make()})


def _with_arguments(function: Callable[..., Any], **changes: Callable[[Any], Any]) -> Any:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name in changes.keys() & bound.arguments.keys():
            bound.arguments[name] = changes[name](bound.arguments[name])
        return function(*bound.args, **bound.kwargs)

    return run


def _memory() -> tuple[int, int]:
    """The machine's free and total bytes."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[2], status[1]
    page, total = os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_PHYS_PAGES")
    tells_free = "SC_AVPHYS_PAGES" in os.sysconf_names  # macOS does not
    return page * (os.sysconf("SC_AVPHYS_PAGES") if tells_free else total), page * total


def _properties(device: object = None) -> SimpleNamespace:
    sizes = {"total_memory": _memory()[1], "multi_processor_count": torch.get_num_threads()}
    return SimpleNamespace(name="CPU", major=0, minor=0, **sizes)


def _set_rng_state(new_state: torch.Tensor, device: object = None) -> None:
    """A checkpoint may hold a real GPU's state, which means nothing to the CPU's generator."""
    if new_state.shape == torch.get_rng_state().shape:
        torch.set_rng_state(new_state)


def _of_the_generator() -> dict[str, Any]:
    """Not through ``torch.manual_seed`` or ``torch.seed``, which call these."""
    generator = torch.default_generator
    return {
        "default_generators": (generator,),
        "get_rng_state": lambda device=None: generator.get_state(),
        "initial_seed": lambda: generator.initial_seed(),
        "manual_seed": lambda seed: _nothing(generator.manual_seed(int(seed))),
        "manual_seed_all": lambda seed: _nothing(generator.manual_seed(int(seed))),
        "seed": lambda: _nothing(generator.seed()),
        "seed_all": lambda: _nothing(generator.seed()),
        "set_rng_state": _set_rng_state,
    }


def _of_cuda() -> dict[str, Any]:
    """No two are the same function, which PyTorch's compiler would refuse on import."""
    idle = """init ipc_collect reset_accumulated_memory_stats reset_max_memory_allocated
        reset_max_memory_cached reset_peak_memory_stats set_device set_per_process_memory_fraction
        set_stream synchronize"""
    types = [f"{name}Tensor" for name in _TYPES.split()]
    return {
        **{name: _GpuType(name, (), {"on_cpu": getattr(torch, name)}) for name in types},
        **_of_the_generator(),
        **{name: lambda *args, **kwargs: None for name in idle.split()},
        **{f"{name}_stream": lambda device=None: _Finished() for name in ("current", "default")},
        "Event": _made_by(torch.cuda.Event, _Finished),
        "Stream": _made_by(torch.cuda.Stream, _Finished),
        "current_device": lambda: 0,
        "device": _made_by(torch.cuda.device, contextlib.nullcontext),
        "device_count": lambda: 1,  # scripts divide by it
        "get_device_capability": lambda device=None: (0, 0),  # too old for any optional kernel
        "get_device_name": lambda device=None: "CPU",
        "get_device_properties": _properties,
        "is_available": lambda: False,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device=None: _memory(),
        "memory_summary": lambda device=None, abbreviated=False: "",
        "stream": lambda stream: contextlib.nullcontext(),
    }


def _of_processes() -> Iterator[Change]:
    changes = {
        "backend": lambda backend: "gloo" if "nccl" in str(backend).lower() else backend,
        **dict.fromkeys(["device_id", "device_ids", "output_device"], _nothing),
    }
    for name in ("barrier", "init_process_group", "new_group") if dist.is_available() else ():
        yield Change(dist, name, _with_arguments(getattr(dist, name), **changes))
    parallel = torch.nn.parallel.DistributedDataParallel
    yield Change(parallel, "__init__", _with_arguments(parallel.__init__, **changes))


def _changes() -> Iterator[Change]:
    for name, value in _of_cuda().items():
        yield Change(torch.cuda, name, value)
        if name.endswith("rng_state"):  # fork_rng turns "cuda" into a device, and so looks here
            yield Change(torch.cpu, name, value)
    for name in ("mark", "range_pop", "range_push"):
        yield Change(torch.cuda.nvtx, name, lambda *args, **kwargs: None)
    for owner in (torch.UntypedStorage, torch.TypedStorage):
        yield from (Change(owner, name, _clone) for name in ("cuda", "pin_memory"))
    yield Change(torch.Tensor, "cuda", _cuda)
    yield Change(torch.Tensor, "pin_memory", _clone)
    set_type = _with_arguments(torch.set_default_tensor_type, t=lambda t: _type_and_device(t)[0])
    yield Change(torch, "set_default_tensor_type", set_type)
    yield Change(torch.Tensor, "record_stream", _nothing)
    # Subclasses replace `run`, and a wrapper stored on the thread would keep it in a cycle.
    thread: Any = threading.Thread
    yield Change(thread, "_bootstrap_inner", _in_mode(thread._bootstrap_inner))
    variable: Any = torch.autograd.Variable
    yield Change(variable, "_execution_engine", _Engine(variable._execution_engine))
    yield from _of_processes()


make_changes(list(_changes()))
# The first of PyTorch's own ways to place a stored tensor has priority 10.
torch.serialization.register_package(
    9, _nothing, lambda storage, place: storage if place.startswith("cuda") else None
)
_CudaAsCpu().__enter__()
