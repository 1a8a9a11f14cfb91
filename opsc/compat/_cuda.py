"""Importing this sends what asks for CUDA to the CPU, for the rest of the process.

Devices in arguments are changed by a ``TorchFunctionMode``, as a wrapper around a factory function
would break TorchScript. PyTorch keeps such a mode for one thread, and turns it off inside a
``backward``, so it is entered again in both.
"""

import contextlib
import functools
import inspect
import numbers
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

from opsc._imports import Change, make_changes

_CPU = torch.device("cpu")
_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"
_TAKE_A_DEVICE = {torch.Tensor.to: 1, torch._C._nn._parse_to: 0}  # at this position


def _on_cpu(device: Any) -> Any:
    """A bare number is a GPU's."""
    is_cuda = (isinstance(device, numbers.Integral) and not isinstance(device, bool)) or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )
    return _CPU if is_cuda else device


def _cpu_type(name: Any) -> Any:
    return name.replace("torch.cuda.", "torch.") if isinstance(name, str) else name


class _CudaAsCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.device and _on_cpu(args[0] if args else kwargs.get("type")) is _CPU:
            return _CPU
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        if (position := _TAKE_A_DEVICE.get(func)) is not None:
            args = [_on_cpu(arg) if i == position else arg for i, arg in enumerate(args)]
        if func is torch.Tensor.type:
            args, kwargs = [*map(_cpu_type, args)], {k: _cpu_type(a) for k, a in kwargs.items()}
        return func(*args, **kwargs)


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


def _start(self: Any, start: Callable[[Any], None] = threading.Thread.start) -> None:
    self.run = _in_mode(self.run)
    start(self)


def _nothing(*args: object, **kwargs: object) -> None:
    pass


def _itself(self: Any, *args: object, **kwargs: object) -> Any:
    return self


class _Finished:
    """A stream or an event. On the CPU, all work is done when its call returns."""

    synchronize = wait = wait_event = wait_stream = _nothing
    time = 0.0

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


def _of_cuda() -> dict[str, Any]:
    """No two are the same function, which PyTorch's compiler would refuse on import."""
    idle = "reset_max_memory_allocated reset_peak_memory_stats set_device set_rng_state synchronize"
    return {
        **{f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _TYPES.split()},
        **{name: lambda *args, **kwargs: None for name in idle.split()},
        **{f"{name}_stream": lambda device=None: _Finished() for name in ("current", "default")},
        "Event": _made_by(torch.cuda.Event, _Finished),
        "Stream": _made_by(torch.cuda.Stream, _Finished),
        "current_device": lambda: 0,
        "device": _made_by(torch.cuda.device, contextlib.nullcontext),
        "device_count": lambda: 1,  # scripts divide by it
        "get_device_name": lambda device=None: "CPU",
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "is_available": lambda: False,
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
    for owner in (torch.Tensor, torch.UntypedStorage, torch.TypedStorage):
        yield from (Change(owner, name, _itself) for name in ("cuda", "pin_memory"))
    yield Change(torch.Tensor, "record_stream", _nothing)
    yield Change(threading.Thread, "start", _start)
    variable: Any = torch.autograd.Variable
    yield Change(variable, "_execution_engine", _Engine(variable._execution_engine))
    yield from _of_processes()


make_changes(list(_changes()))
# The first of PyTorch's own ways to place a stored tensor has priority 10.
torch.serialization.register_package(
    9, _nothing, lambda storage, place: storage if place.startswith("cuda") else None
)
_CudaAsCpu().__enter__()
