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
    # A function's other operators are named only if they run elsewhere than its first.
    operators = [
        op
        for entry in all_descriptions()
        for op in entry.operators
        if op is entry.operator or op.runs_on_gpu != entry.operator.runs_on_gpu
    ]
    for label, is_native in [("GPU kernels", True), ("staged through the host", False)]:
        names = [op.name for op in operators if op.runs_on_gpu == is_native]
        yield textwrap.fill(f"{label}: {', '.join(names)}", 100, subsequent_indent="    ")
