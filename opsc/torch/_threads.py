"""Calls from PyTorch keep to its number of threads, and on Linux run on those very threads."""

import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import get_worker_info

from opsc import _opsc, _runtime

_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags
_SOFT_PAUSE = 1


def _is_forked() -> bool:
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _borrow_openmp() -> None:
    """GNU OpenMP hangs in a child that was forked while it had threads.

    So they are ended before each fork. A process that has been forked already keeps opsc's own, as
    does one whose runtime cannot end them.
    """
    runtime = ctypes.CDLL(torch._C.__file__)  # through which its libraries' names are found
    if _is_forked() or not hasattr(runtime, "omp_pause_resource_all"):
        return
    os.register_at_fork(before=lambda: runtime.omp_pause_resource_all(_SOFT_PAUSE))
    functions = runtime.GOMP_parallel, runtime.omp_get_thread_num
    _opsc.set_openmp(*[ctypes.cast(function, ctypes.c_void_p).value for function in functions])


def on_torchs_threads(step: Callable[..., Any], *args: object) -> Any:
    """The cap is this thread's own, so that it holds back no call from NumPy code."""
    # A data loader's workers set one thread, so that they do not fight over the cores.
    if get_worker_info() is not None:
        _opsc.set_num_threads(torch.get_num_threads())
    if _runtime.threads_were_chosen:
        return step(*args)
    previous = _opsc.set_thread_cap(torch.get_num_threads())
    try:
        return step(*args)
    finally:
        _opsc.set_thread_cap(previous)


if sys.platform == "linux" and os.path.exists("/proc/self/stat"):
    _borrow_openmp()
