"""Times a workload beside its rivals, in turns, once their results have been shown to agree."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scenes import normal

import opsc

Run = Callable[[], Any]

ROUNDS = 3
TURN_SECONDS = 0.12
SLOW_SECONDS = 2  # a peer that takes longer for one call gets a single turn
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
    """A peer that computes the same thing, or (with no `check`) a yardstick such as a copy."""

    name: str
    prepare: Callable[[], Run]  # raises ImportError if the peer is not installed
    check: Callable[[Any, Any], None] | None = assert_close
    speedup: float | None = 1  # the target: at least this many times as fast
    slowdown: float | None = None  # or instead: at most this many times as long
    share: float = 1  # the part of the rival's work that equals ours
    spins: bool = False


def yardstick(name: str, run: Run, slowdown: float | None = None) -> Rival:
    return Rival(name, lambda: run, None, None, slowdown)


@dataclass
class Workload:
    name: str
    run: Run
    rivals: list[Rival] = field(default_factory=list)


@dataclass
class Result:
    workload: str
    rival: Rival
    ours: float
    theirs: float

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours

    @property
    def met(self) -> bool:
        return (self.rival.speedup or 0) <= self.speedup and 1 / self.speedup <= (
            self.rival.slowdown or np.inf
        )

    def cells(self) -> list[str]:
        rival = self.rival
        if rival.speedup is None:
            ratio = f"{1 / self.speedup:.2f}x the time"
            target = f"at most {rival.slowdown:g}" if rival.slowdown else ""
        else:
            ratio = f"{self.speedup:,.{0 if self.speedup > 30 else 2}f}x the speed"
            target = f"at least {rival.speedup:g}" if rival.speedup else ""
        verdict = target if self.met else f"**missed**: {target}"
        return [self.workload, f"{1e3 * self.ours:.3g}", rival.name, ratio, verdict]


def median_time(run: Run) -> float:
    """The median time of one call, allocation and release of the result included."""
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(workload: Workload, skip: Callable[[str], None]) -> Iterator[Result]:
    sides = []
    for rival in workload.rivals:
        try:
            run = rival.prepare()
        except ImportError as error:
            skip(f"{rival.name}: {error}")
            continue
        result = run()
        if rival.check:
            rival.check(workload.run(), result)
        sides.append((rival, run, []))
    ours = []
    for _ in range(ROUNDS if sides else 0):
        for rival, run, turns in sides:
            if not turns or turns[0] < SLOW_SECONDS:
                turns.append(median_time(run))
                time.sleep(SETTLE_SECONDS * rival.spins)
        ours.append(median_time(workload.run))
    for rival, _, turns in sides:
        yield Result(workload.name, rival, min(ours), min(turns) * rival.share)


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
