"""Threads and instruction sets, and their defaults from the environment."""

from __future__ import annotations

import importlib
import os
import platform

import numpy as np

from opsc import __version__, _cpus, _opsc, _threadpoolctl
from opsc._core.checks import COUNT_LIMIT, Int, choice, integer

INSTRUCTION_SETS = {_opsc.get_isa_name(isa): isa for isa in range(_opsc.count_isas())}
threads_were_chosen = False  # by the user, for opsc itself


def get_num_threads() -> int:
    """Return the most threads that a call may use.

    See Also
    --------
    opsc.set_num_threads, opsc.show_config

    Examples
    --------
    >>> opsc.get_num_threads() >= 1
    True
    """
    return _opsc.get_num_threads()


def set_num_threads(n: Int) -> None:
    """Set the most threads that a call may use, for the whole process.

    Results have the same bits for any number. Until it is set, calls through `opsc.torch` also
    keep within ``torch.get_num_threads()``.

    Parameters
    ----------
    n : int
        At least 1. Values above 1,024 count as 1,024.

    See Also
    --------
    opsc.get_num_threads, opsc.show_config

    Examples
    --------
    >>> opsc.set_num_threads(1)
    >>> opsc.get_num_threads()
    1
    """
    global threads_were_chosen
    _opsc.set_num_threads(integer("n", n, 1, COUNT_LIMIT))
    threads_were_chosen = True


def show_config() -> None:
    """Print the version, the number of threads, the instruction set and the GPUs.

    If NVIDIA's driver is there, it also lists the operators that have GPU kernels, and those that
    are staged through the host.

    See Also
    --------
    opsc.get_num_threads, opsc.set_num_threads

    Examples
    --------
    >>> opsc.show_config()  # doctest: +ELLIPSIS
    opsc ...
    threads: ...
    instruction set: ...
    GPU driver: ...
    """
    print(f"opsc {__version__} (Python {platform.python_version()}, NumPy {np.__version__})")
    print(f"threads: {get_num_threads()}")
    current = _opsc.get_isa_name(_opsc.get_isa())
    print(f"instruction set: {current} (available: {', '.join(INSTRUCTION_SETS)})")
    print(*importlib.import_module("opsc._gpus").describe(), sep="\n")


def select_isa(name: str) -> None:
    _opsc.set_isa(choice("OPSC_ISA", name, INSTRUCTION_SETS))


def _set_default_threads() -> None:
    if own := os.environ.get("OPSC_NUM_THREADS", "").strip():
        count = int(own) if own.isdecimal() else own
        set_num_threads(integer("OPSC_NUM_THREADS", count, 1, COUNT_LIMIT))
    else:
        outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
        _opsc.set_num_threads(_cpus.positive(outermost) or _cpus.count_allowed())


_set_default_threads()
select_isa(os.environ.get("OPSC_ISA") or [*INSTRUCTION_SETS][-1])
_threadpoolctl.register_when_imported()
