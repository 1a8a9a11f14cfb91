"""Correlation, the lookup and sampling, on the shapes of published models."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import peers.matching
import scenes
from harness import (
    Rival,
    Run,
    Workload,
    assert_close,
    backward_of,
    both_ways,
    shape_name,
    yardstick,
)
from scenes import FLOWNETC, PWC_NET, Floats, Lidar, normal

import opsc
from opsc import _opsc
from opsc._core.registry import DESCRIPTIONS


def useful_multiply_adds(shape: tuple[int, ...], options: dict[str, Any]) -> int:
    """The distinct products of two pixels in the image. Taps that share a product count once."""
    op: Any = DESCRIPTIONS[opsc.correlation.__name__].bind([None, None], options)[0]
    total = shape[0] * shape[1]
    for axis, (size, outputs) in enumerate(zip(shape[2:], op.shapes(shape, shape)[0][3:])):
        taps = np.arange(op.kernel_size[axis]) * op.dilation[axis] - op.padding[axis]
        first = np.unique(np.arange(outputs)[:, None] * op.stride[axis] + taps)[:, None]
        cells = np.arange(op.patch_size[axis]) - (op.patch_size[axis] - 1) // 2
        second = first + cells * op.dilation_patch[axis] + op.offset[axis]
        total *= np.count_nonzero((first >= 0) & (first < size) & (second >= 0) & (second < size))
    return total


def matmul_rate(multiply_adds: int, target: float | None) -> Rival:
    square = normal(1024, 1024)
    share = multiply_adds / 1024**3
    return Rival(
        "sgemm, per useful multiply-add",
        lambda: lambda: square @ square,
        None,
        target,
        share=share,
        spins=True,
    )


def matmul_and_traffic(multiply_adds: int, inputs: tuple[Floats, ...], output: Floats) -> Rival:
    """sgemm on as many products. Then one thread reads each input and writes the output."""
    square, copy = normal(1024, 1024), output.copy()
    share = multiply_adds / 1024**3

    def run() -> None:
        square @ square
        for _ in range(round(1 / share)):
            for array in inputs:
                array.max()
            copy.fill(1)

    name = "sgemm's share, and moving the arrays once"
    return Rival(name, lambda: run, None, None, share=1 / round(1 / share), spins=True)


def correlation(lidar: Lidar) -> Iterator[Workload]:
    pyramid = [(32, 96, 112), (64, 48, 56), (96, 24, 28), (128, 12, 14), (196, 6, 7)]
    for model, shape, options, rate in [
        ("FlowNetC", *FLOWNETC, 0.6),
        ("PWC-Net", *PWC_NET, 0.45),
        *[("PWC-Net", (1, *level), PWC_NET[1], None) for level in pyramid],
        (
            "LiteFlowNet",
            (1, 64, 80, 112),
            {"max_displacement": 3, "stride": 2, "dilation_patch": 2},
            None,
        ),
    ]:
        inputs = normal(*shape), normal(*shape, seed=1)
        forward = partial(opsc.correlation, *inputs, **options)
        output = forward()
        loaders = {
            "PyTorch banded bmm": partial(peers.matching.banded_bmm, **options),
            "PyTorch shifts": partial(peers.matching.shift_and_multiply, False, **options),
            "compiled shifts": partial(peers.matching.shift_and_multiply, True, **options),
            "correlation-sampler": partial(peers.matching.correlation_sampler, **options),
        }
        name = f"{model} {shape_name(shape)}"
        rivals = [peers.torch_rival(peer, load, *inputs) for peer, load in loaders.items()]
        if model == "FlowNetC":
            rivals[0].speedup = 4
        if rate:
            products = useful_multiply_adds(shape, options)
            rivals += [matmul_rate(products, rate), matmul_and_traffic(products, inputs, output)]
        yield Workload(name, forward, rivals)
        grad = normal(*output.shape)
        rivals = [
            peers.torch_rival(peer, load, *inputs, grad=grad) for peer, load in loaders.items()
        ]
        backward = partial(opsc.correlation_backward, grad, *inputs, **options)
        yield Workload(f"{name}, backward", backward, [*rivals, yardstick("forward", forward, 2.5)])
        if rate:
            one = partial(opsc.vjp(opsc.correlation, *inputs, **options)[1], grad, wrt="input1")
            yield Workload(f"{name}, backward for one input", one, [yardstick("both", backward)])


def correlation_sizes(lidar: Lidar) -> Iterator[Workload]:
    """An eighth of KITTI's and of Sintel's frames, which are no multiples of a tile."""
    for data, size in [("KITTI", (47, 156)), ("Sintel", (55, 128))]:
        for channels, radius in [(128, 4), (256, 4), (128, 7), (256, 10)]:
            shape, options = (1, channels, *size), {"max_displacement": radius}
            inputs = normal(*shape), normal(*shape, seed=1)
            forward = partial(opsc.correlation, *inputs, **options)
            name = f"{data} {shape_name(shape)}, radius {radius}"
            yield Workload(name, forward, [matmul_rate(useful_multiply_adds(shape, options), 0.5)])
            backward = backward_of(opsc.correlation, *inputs, **options)
            yield Workload(f"{name}, backward", backward, [yardstick("forward", forward, 2.5)])


def correlation_options(lidar: Lidar) -> Iterator[Workload]:
    """Forward and backward together, for each multiply-add and each element read or written."""

    def prepare(shape: tuple[int, ...], options: dict[str, Any]) -> tuple[Run, int, int]:
        arrays = [normal(*shape), normal(*shape, seed=1)]
        size = opsc.correlation(*arrays, **options).size
        return (
            both_ways(opsc.correlation, arrays, options),
            useful_multiply_adds(shape, options),
            size + 2 * arrays[0].size,
        )

    usual, *usual_work = prepare(*PWC_NET)
    for label, shape, options in [
        ("stride 2", (4, 64, 96, 112), {**PWC_NET[1], "stride": 2}),
        ("kernel size 3", PWC_NET[0], {**PWC_NET[1], "kernel_size": 3, "padding": 1}),
        ("1x64 patch", (1, 64, 96, 312), {"patch_size": (1, 64), "offset": (0, -32)}),
        ("3 channels", (4, 3, 48, 56), PWC_NET[1]),
        *[(f"width {w}", (round(224 / w), 64, 48, w), PWC_NET[1]) for w in (7, 57, 311)],
    ]:
        run, *work = prepare(shape, options)
        rivals = [
            Rival(f"PWC-Net, per {unit}", lambda: usual, None, None, share=ours / theirs)
            for unit, ours, theirs in zip(["useful multiply-add", "element"], work, usual_work)
        ]
        yield Workload(f"{label}, {shape_name(shape)}", run, rivals)


def correlation_strides(lidar: Lidar) -> Iterator[Workload]:
    """Forward and backward together. The output at stride 1 contains every other."""
    inputs = [normal(1, 64, 96, 96), normal(1, 64, 96, 96, seed=1)]
    for kernel, displacement in [(8, 4), (3, 1), (1, 4), (1, 1)]:
        options = {"kernel_size": kernel, "max_displacement": displacement}
        dense = yardstick("stride 1", both_ways(opsc.correlation, inputs, options), 1)
        for stride in (2, 3, 8):
            name = f"64x96x96, kernel {kernel}, displacement {displacement}, stride {stride}"
            run = both_ways(opsc.correlation, inputs, {**options, "stride": stride})
            yield Workload(name, run, [dense])
    frames = normal(1, 1, 256, 256), normal(1, 1, 256, 256, seed=1)
    loop = Rival(
        "NumPy loop", partial(partial, peers.matching.numpy_block_matching, *frames, 32, 16)
    )
    matching = partial(opsc.correlation, *frames, 32, 16, 32)
    yield Workload("Block matching 256x256, kernel and stride 32, forward", matching, [loop])


def _peak_megabytes(run: Run) -> float:
    """Of NumPy's arrays and the kernels' scratch."""
    _opsc.read_scratch_peak()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1] + _opsc.read_scratch_peak()
    tracemalloc.stop()
    return peak / 1e6


def _raft(first: Floats, second: Floats, coords: Floats) -> list[Floats]:
    """12 iterations over 4 levels. Pooling the features equals pooling the volume."""
    levels = [second]
    for _ in range(3):
        even = levels[-1][..., : levels[-1].shape[2] // 2 * 2, : levels[-1].shape[3] // 2 * 2]
        rows = even[:, :, ::2] + even[:, :, 1::2]
        levels.append((rows[..., ::2] + rows[..., 1::2]) / 4)
    for _ in range(12):
        windows = [
            opsc.correlation_lookup(first, level, coords / 2**i, 4)
            for i, level in enumerate(levels)
        ]
    return windows


def correlation_lookup(lidar: Lidar) -> Iterator[Workload]:
    def features(height: int, width: int) -> tuple[Floats, Floats, Floats]:
        shape = 1, 256, height, width
        return normal(*shape), normal(*shape, seed=1), scenes.moved_grid(1, height, width)

    arrays, peer = features(55, 128), partial(peers.matching.lookup_on_demand, 4)
    forward = partial(opsc.correlation_lookup, *arrays, 4)
    rivals = [
        peers.torch_rival("PyTorch on demand", peer, *arrays, speedup=10),
        matmul_rate(arrays[0].size * 100, None),
    ]
    yield Workload("256x55x128, radius 4", forward, rivals)
    rival = peers.torch_rival("PyTorch on demand", peer, *arrays, grad=normal(1, 9, 9, 55, 128))
    backward = backward_of(opsc.correlation_lookup, *arrays, 4)
    yield Workload(
        "256x55x128, radius 4, backward", backward, [rival, yardstick("forward", forward)]
    )

    for height, width in [(55, 128), (110, 256)]:
        arrays = features(height, width)
        run = partial(_raft, *arrays)
        rival = peers.torch_rival("PyTorch all pairs", peers.matching.raft_all_pairs, *arrays)
        memory = f"peak {_peak_megabytes(run):,.0f} MB"
        if theirs := peers.torch_peak_megabytes(rival):
            memory += f" against {theirs:,.0f}"
        yield Workload(f"12 iterations, 4 levels, 256x{height}x{width} ({memory})", run, [rival])


def sampling(lidar: Lidar) -> Iterator[Workload]:
    def both_passes(name: str, function: Any, peer: Any, *arrays: Floats, **options: str) -> Any:
        forward = partial(function, *arrays, **options)
        for suffix, run, grad in [
            ("", forward, None),
            (", backward", backward_of(function, *arrays, **options), normal(*forward().shape)),
        ]:
            load = partial(peer, **options)
            target = 2.5 if grad is None and arrays[0].shape[1] == 3 else 2
            check = partial(assert_close, tolerance=1e-3)  # it rounds the coordinates to [-1, 1]
            rival = peers.torch_rival(
                "PyTorch grid_sample", load, *arrays, grad=grad, check=check, speedup=target
            )
            yield Workload(f"{function.__name__}, {name}{suffix}", run, [rival])

    sample = opsc.sample_bilinear, peers.matching.grid_sample
    for shape, padding in [
        ((4, 32, 96, 112), "zeros"),
        ((1, 256, 55, 128), "zeros"),
        ((1, 3, 436, 1024), "border"),
        ((8, 3, 256, 256), "zeros"),
    ]:
        arrays = normal(*shape), scenes.moved_grid(shape[0], *shape[2:])
        yield from both_passes(f"{shape_name(shape)}, {padding}", *sample, *arrays, padding=padding)
    keypoints = np.random.default_rng(0).integers(0, 120, (1, 2, 1, 1000)).astype(np.float32) + 0.3
    yield from both_passes(
        "1,000 points on 256x120x160", *sample, normal(1, 256, 120, 160), keypoints
    )
    arrays = normal(4, 32, 96, 112), scenes.smooth_flow(4, 96, 112)
    yield from both_passes("4x32x96x112", opsc.flow_warp, peers.matching.grid_sample_warp, *arrays)


GROUPS = [
    correlation,
    correlation_sizes,
    correlation_strides,
    correlation_options,
    correlation_lookup,
    sampling,
]
