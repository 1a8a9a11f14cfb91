"""Times a workload beside its rivals, in turns, once their results have been shown to agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict

import numpy as np
from scenes import normal

import opsc

Run = Callable[[], Any]

ROUNDS = 3
TURN_SECONDS = 0.12
SLOW_SECONDS = 1  # a peer that takes longer for one call gets a single turn
# BLAS and OpenMP threads spin after their work, and would take a core from the next side.
SETTLE_SECONDS = 0.22


def assert_close(ours: Any, theirs: Any, tolerance: float = 1e-4) -> None:
    for a, b in zip(
        *[x if isinstance(x, tuple | list) else [x] for x in (ours, theirs)], strict=True
    ):
        np.testing.assert_allclose(
            a, np.asarray(b), rtol=0, atol=tolerance * max(np.abs(a).max(), 1)
        )


@dataclass
class Rival:
    """A peer, which computes the same thing, or a yardstick such as a copy."""

    name: str
    prepare: Callable[[], Run]  # raises ImportError if the peer is not installed
    check: Callable[[Any, Any], None] | None = assert_close
    spins: bool = False
    is_peer: bool = True
    share: float = 1  # the part of the rival's work that equals ours


def yardstick(name: str, run: Run, share: float = 1, spins: bool = False) -> Rival:
    return Rival(name, lambda: run, None, spins, False, share)


def sgemm(multiply_adds: int) -> Rival:
    square = normal(1024, 1024)
    return yardstick("sgemm", partial(np.matmul, square, square), multiply_adds / 1024**3, True)


@dataclass
class Workload:
    name: str
    run: Run
    rivals: list[Rival] = field(default_factory=list)


class Row(TypedDict):
    """Times are in seconds."""

    work: str
    ours: float
    peers: dict[str, float]
    yardsticks: dict[str, float]


def median_time(run: Run) -> float:
    """The median time of one call, allocation and release of the result included."""
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(workload: Workload, skip: Callable[[str], None]) -> Row:
    expected, sides = workload.run(), []
    for rival in workload.rivals:
        try:
            run = rival.prepare()
            result = run()  # which also warms it up
        except ImportError as error:
            skip(f"{rival.name}: {error}")
            continue
        if rival.check:
            rival.check(expected, result)
        sides.append((rival, run, []))
    ours = []
    for _ in range(ROUNDS):
        for rival, run, turns in sides:
            if not turns or turns[0] < SLOW_SECONDS:
                turns.append(median_time(run))
                time.sleep(SETTLE_SECONDS * rival.spins)
        ours.append(median_time(workload.run))
    row = Row(work=workload.name, ours=min(ours), peers={}, yardsticks={})
    for rival, _, turns in sides:
        row["peers" if rival.is_peer else "yardsticks"][rival.name] = min(turns) * rival.share
    return row


def shape_name(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def backward_of(function: Callable[..., Any], *args: Any, wrt: Any = None, **options: Any) -> Run:
    """The pullback alone, as in a training step."""
    output, pullback = opsc.vjp(function, *args, **options)
    floats = [o for o in (output if isinstance(output, tuple) else [output]) if o.dtype.kind == "f"]
    grad = normal(*floats[0].shape).astype(floats[0].dtype)
    return lambda: [gradient for gradient in pullback(grad, wrt=wrt) if gradient is not None]


def both_ways(function: Callable[..., Any], arrays: list[Any], options: dict[str, Any]) -> Run:
    backward = backward_of(function, *arrays, **options)

    def run() -> None:
        function(*arrays, **options)
        backward()

    return run
