"""What `show_config` says of the driver, the cards and the operators that have kernels there."""

import itertools
import subprocess
import sys
import textwrap
from collections.abc import Iterator

from opsc import _opsc
from opsc._core.registry import all_descriptions

_IN_A_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from opsc import _gpus; _gpus.print_cards()"


def print_cards() -> None:
    try:
        for ordinal in itertools.count():
            if (card := _opsc.get_card(ordinal)) is None:
                return
            name, capability = card
            print(f"GPU {ordinal}: {name} (compute capability {capability / 10})")
    except RuntimeError as error:
        print(f"GPUs: none, as {error}")


def describe() -> Iterator[str]:
    try:
        version = _opsc.get_driver_version()
    except RuntimeError as error:
        yield f"GPU driver: none ({error})"
        return
    yield f"GPU driver: for CUDA {version // 1000}.{version % 1000 // 10}"
    # A process that has listed the cards can no longer choose among them, nor fork and use them.
    command = [sys.executable, "-c", _IN_A_CHILD, *sys.path]
    yield from subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    places: dict[bool, list[str]] = {True: [], False: []}
    for entry in all_descriptions():
        is_native = entry.operator.runs_on_gpu
        places[is_native].append(entry.name)
        places[not is_native] += [op.name for op in entry.operators if op.runs_on_gpu != is_native]
    for label, is_native in [("GPU kernels", True), ("staged through the host", False)]:
        names = ", ".join(places[is_native])
        yield textwrap.fill(f"{label}: {names}", 100, subsequent_indent="    ")
