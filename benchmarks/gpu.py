"""Times opsc on a GPU, beside its peers and a floor. docs/gpu.md explains the method."""

import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gpu_models
import torch
from gpu_work import Work
from gpu_workloads import workloads
from harness import Run
from scenes import Lidar, normal

import opsc
import opsc.torch

CALLS, ROUNDS = 10, 5
COPIED_BYTES, SQUARE_SIDE = 2**28, 4096  # for the two ceilings
HEADINGS = (
    "Work | GPU, µs | Floor | Peers' GPU | Times as fast | Wall, PyTorch | Wall, CuPy | Peers' wall"
)


def gpu_seconds(run: Run) -> float:
    """The calls are queued behind a pause, so Python's time is hidden. A wait is not."""
    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(CALLS * 1_000_000)
        start.record()
        for _ in range(CALLS):
            run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000 / CALLS)
    return statistics.median(times)


def wall_seconds(run: Run) -> float:
    times = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            run()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / CALLS)
    return statistics.median(times)


def ceilings() -> tuple[float, float]:
    """The bytes that a copy moves in a second, and the multiply-adds of a product without TF32."""
    torch.backends.cuda.matmul.allow_tf32 = False
    source = torch.zeros(COPIED_BYTES // 4, device="cuda")
    square = torch.randn(SQUARE_SIDE, SQUARE_SIDE, device="cuda")
    copy, product = gpu_seconds(source.clone), gpu_seconds(lambda: square @ square)
    return 2 * COPIED_BYTES / copy, SQUARE_SIDE**3 / product


def passes_in_torch(work: Work, function: Callable[..., Any]) -> list[Run]:
    tensors = [torch.tensor(array, device="cuda") for array in work.arrays]
    passes: list[Run] = [lambda: [function(*tensors)]]
    if work.leaves:
        inputs = [t.detach().requires_grad_(i in work.leaves) for i, t in enumerate(tensors)]
        output, leaves = function(*inputs), [inputs[i] for i in work.leaves]
        grad = torch.tensor(normal(*output.shape), dtype=output.dtype, device="cuda")
        passes.append(partial(torch.autograd.grad, output, leaves, grad, retain_graph=True))
    return passes


def passes_in_cupy(work: Work, cupy: Any) -> list[Run]:
    arrays = [*map(cupy.asarray, work.own_arrays or work.arrays)]
    passes: list[Run] = [partial(work.function, *arrays)]
    if work.leaves:
        output, pullback = opsc.vjp(work.function, *arrays)
        floats = [a for a in (output if type(output) is tuple else [output]) if a.dtype.kind == "f"]
        grads = [cupy.asarray(normal(*a.shape).astype(a.dtype)) for a in floats]
        passes.append(partial(pullback, grads if grads[1:] else grads[0]))
    return passes


def installed(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:  # mmcv-lite's `ops` too
        return None


def share_apart(ours: Any, theirs: Any) -> float:
    """Of the elements. A peer may decide a point on a border, or a tie, otherwise."""
    pairs = [(a.double(), b.double()) for a, b in zip(ours, theirs, strict=True)]
    if any(a.shape != b.shape for a, b in pairs):
        return 1.0
    slack = 1e-2 if ours[0].dtype is torch.float16 else 1e-3
    return max(float(((a - b).abs() > slack * a.abs().max()).double().mean()) for a, b in pairs)


def rows_of(work: Work, bandwidth: float, rate: float) -> Iterator[list[str]]:
    ours, cupy = passes_in_torch(work, work.in_torch(opsc.torch)), installed("cupy")
    through_cupy = cupy and passes_in_cupy(work, cupy)
    peers = {
        name.partition(".")[0]: passes_in_torch(work, prepare(module))
        for name, prepare in work.peers.items()
        if (module := installed(name))
    }
    read = sum(array.nbytes for array in work.arrays) * work.reads_all
    for step, run in enumerate(ours):
        results = run()
        for name, passes in peers.items():
            if work.is_ordered and (share := share_apart(results, passes[step]())) > 0.01:
                print(f"{name} differs on {share:.0%} of the elements of {work.name}")
        written = sum(result.nbytes for result in results)
        floor = max((read + written) / bandwidth, (1 + step) * work.multiply_adds / rate)
        read += written * work.reads_all  # the backward pass also reads the output's gradient
        own, theirs = gpu_seconds(run), {n: gpu_seconds(p[step]) for n, p in peers.items()}
        yield [
            work.name + ", backward" * step,
            *[f"{1e6 * seconds:,.1f}" for seconds in (own, floor)],
            ", ".join(f"{name} {1e6 * seconds:,.1f}" for name, seconds in theirs.items()),
            f"{min(theirs.values()) / own:.1f}" if theirs else "",
            f"{1e6 * wall_seconds(run):,.0f}",
            f"{1e6 * wall_seconds(through_cupy[step]):,.0f}" if cupy else "",
            ", ".join(f"{n} {1e6 * wall_seconds(p[step]):,.0f}" for n, p in peers.items()),
        ]


def main(filters: list[str], lidar: Lidar) -> None:
    opsc.show_config()
    bandwidth, rate = ceilings()
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {lidar.name} scans.")
    print(f"A copy moves {bandwidth / 1e9:,.0f} GB/s. A product does {rate / 5e11:.1f} TFLOP/s.")
    print(f"\n| {HEADINGS} |\n|---|--:|--:|---|--:|--:|--:|---|")
    for group, makers in workloads(lidar).items():
        for make in makers if any(part in group for part in filters or [""]) else []:
            for row in rows_of(make(), bandwidth, rate):
                print(f"| {' | '.join(row)} |", flush=True)
    if any(part in "models" for part in filters or [""]) and importlib.util.find_spec("mmdet"):
        gpu_models.main(lidar)
