"""Times opsc on a GPU, beside its peers and a floor. docs/gpu.md explains the method."""

import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scenes
import torch
from harness import Run
from scenes import Lidar, normal

import opsc
import opsc.torch

CALLS, ROUNDS = 10, 5
COPIED_BYTES, SQUARE_SIDE = 2**28, 4096  # for the two ceilings
HEADINGS = (
    "Work | GPU, µs | Floor | Peers' GPU | Times as fast | Wall, PyTorch | Wall, CuPy | Peers' wall"
)
Prepare = Callable[[Any], Callable[..., Any]]  # takes a module, and gives a function of tensors


@dataclass
class Work:
    name: str
    function: Callable[..., Any]  # opsc's own, with its options
    arrays: list[Any]
    in_torch: Prepare
    peers: dict[str, Prepare]  # by module
    multiply_adds: float = 0
    leaves: list[int] = field(default_factory=list)  # the arrays that get a gradient
    reads_all: bool = True  # False if a pass may skip most of its inputs


def like_mmcv(name: str, function: Any, arrays: list[Any], prepare: Prepare, **more: Any) -> Work:
    return Work(name, function, arrays, prepare, {"mmcv.ops": prepare}, **more)


def correlation(shape: tuple[int, ...], reach: int, step: int = 1, kernel: int = 1) -> Work:
    options = {"max_displacement": reach, "dilation_patch": step}
    options |= {"kernel_size": kernel, "padding": kernel // 2}
    # Only the products that lie inside both images are useful.
    shifts = abs(np.arange(-reach, reach + 1) * step)
    pairs = math.prod(np.maximum(size - shifts, 0).sum() for size in shape[2:])
    return like_mmcv(
        f"correlation {'x'.join(map(str, shape))}, patch {2 * reach + 1}, kernel {kernel}",
        partial(opsc.correlation, **options),
        [normal(*shape), normal(*shape, seed=1)],
        lambda ops: ops.Correlation(**options),
        multiply_adds=shape[0] * shape[1] * pairs,
        leaves=[0, 1],
    )


def psa_mask(batch: int, side: int, kind: str) -> Work:
    mask = 2 * side - 1
    return like_mmcv(
        f"psa_mask {kind}, {mask}x{mask} on {batch}x{side}x{side}",
        partial(opsc.psa_mask, psa_type=kind, mask_size=mask),
        [normal(batch, mask * mask, side, side)],
        lambda ops: ops.PSAMask(kind, (mask, mask)),
        leaves=[0],
        reads_all=False,
    )


def pooling(rois: Any, points: Any, channels: int) -> Work:
    return like_mmcv(
        f"roiaware_pool3d, {len(rois)} RoIs, max of {channels}, {len(points):,} points",
        partial(opsc.roiaware_pool3d, out_size=14, max_pts_per_voxel=128),
        [rois, points[:, :3].copy(), normal(len(points), channels)],
        lambda ops: ops.RoIAwarePool3d(14),
        leaves=[2],
        reads_all=False,
    )


def iou(pairs: int) -> Work:
    boxes = scenes.objects(pairs, image=64)
    return like_mmcv(
        f"diff_iou_rotated_2d, {pairs:,} pairs",
        opsc.diff_iou_rotated_2d,
        [boxes[None], scenes.jittered(boxes, pairs)[None]],
        lambda ops: ops.diff_iou_rotated_2d,
        leaves=[0, 1],
    )


def sort_vertices(rows: int) -> Work:
    """Each polygon has 3 to 8 of its 24 candidates."""
    random = np.random.default_rng(0)
    mask = random.random((1, rows, 24)).argsort() < random.integers(3, 9, (1, rows, 1))
    return Work(
        f"sort_vertices, {rows:,} rows",
        opsc.sort_vertices,
        [normal(1, rows, 24, 2), mask, mask.sum(2, np.int32)],
        lambda ops: ops.sort_vertices,
        {"mmcv.ops.diff_iou_rotated": lambda module: module.SortVertices.apply},
        reads_all=False,
    )


def staged_roi_align(count: int, shape: tuple[int, ...]) -> Work:
    def prepare(ops: Any) -> Any:
        return ops.RoIAlign(7, spatial_scale=1.0, sampling_ratio=0, aligned=True)

    return Work(
        f"roi_align through the host, {count:,} RoIs",
        partial(opsc.roi_align, output_size=7),
        [normal(*shape), scenes.pyramid_rois(count, *shape[2:])],
        prepare,
        {"mmcv.ops": prepare, "torchvision.ops": prepare},
        leaves=[0],
        reads_all=False,
    )


def workloads(lidar: Lidar) -> dict[str, list[Callable[[], Work]]]:
    frame, sweep = lidar.frame[:16_384], lidar.sweep[:120_000]
    return {
        "correlation": [
            partial(correlation, (8, 256, 48, 64), 10, 2),
            partial(correlation, (1, 256, 48, 56), 10, 2),
            partial(correlation, (8, 32, 96, 112), 4),
            partial(correlation, (8, 196, 6, 7), 4),
            partial(correlation, (4, 64, 48, 64), 4, kernel=3),
        ],
        "psa_mask": [partial(psa_mask, 2, 49, kind) for kind in ("collect", "distribute")],
        "roiaware_pool3d": [
            partial(pooling, lidar.rois, frame, 16),
            partial(pooling, lidar.sweep_rois, sweep, 4),
        ],
        "boxes": [partial(iou, 100_000), partial(sort_vertices, 100_000)],
        "staged": [partial(staged_roi_align, 1000, (2, 256, 200, 304))],
        "tiny": [
            partial(correlation, (1, 8, 8, 8), 1),
            partial(psa_mask, 1, 3, "collect"),
            partial(pooling, lidar.rois[:1], frame[:100], 4),
            partial(iou, 8),
            partial(sort_vertices, 8),
            partial(staged_roi_align, 2, (1, 4, 60, 60)),
        ],
    }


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
        grad = torch.tensor(normal(*output.shape), device="cuda")
        passes.append(partial(torch.autograd.grad, output, leaves, grad, retain_graph=True))
    return passes


def passes_in_cupy(work: Work, cupy: Any) -> list[Run]:
    arrays = [*map(cupy.asarray, work.arrays)]
    passes: list[Run] = [partial(work.function, *arrays)]
    if work.leaves:
        output, pullback = opsc.vjp(work.function, *arrays)
        passes.append(partial(pullback, cupy.asarray(normal(*output.shape))))
    return passes


def installed(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:  # mmcv-lite's `ops` too
        return None


def share_apart(ours: Any, theirs: Any) -> float:
    """Of the elements. A peer may decide a point on a border, or a tie, otherwise."""
    pairs = [(a.double(), b.double()) for a, b in zip(ours, theirs, strict=True)]
    return max(float(((a - b).abs() > 1e-3 * a.abs().max()).double().mean()) for a, b in pairs)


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
            if (share := share_apart(results, passes[step]())) > 0.01:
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
