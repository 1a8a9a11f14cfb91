"""Correlation, the lookup and sampling, on the shapes of published models."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import peers.matching
import scenes
from harness import Rival, Run, Workload, assert_close, backward_of, sgemm, shape_name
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


def correlation(lidar: Lidar) -> Iterator[Workload]:
    """PWC-Net's levels, and an eighth of KITTI's and Sintel's frames, which fit no tile."""
    pyramid = [(32, 96, 112), (96, 24, 28), (196, 6, 7)]
    lite = {"max_displacement": 3, "stride": 2, "dilation_patch": 2}
    for model, shape, options in [
        ("FlowNetC", *FLOWNETC),
        ("PWC-Net", *PWC_NET),
        *[("PWC-Net", (1, *level), PWC_NET[1]) for level in pyramid],
        ("LiteFlowNet", (1, 64, 80, 112), lite),
        ("KITTI, radius 4,", (1, 128, 47, 156), {"max_displacement": 4}),
        ("Sintel, radius 7,", (1, 128, 55, 128), {"max_displacement": 7}),
    ]:
        inputs = normal(*shape), normal(*shape, seed=1)
        forward = partial(opsc.correlation, *inputs, **options)
        loaders = {
            "PyTorch banded bmm": partial(peers.matching.banded_bmm, **options),
            "PyTorch shifts": partial(peers.matching.shift_and_multiply, False, **options),
        }
        name = f"{model} {shape_name(shape)}"
        rivals = [peers.torch_rival(peer, load, *inputs) for peer, load in loaders.items()]
        if shape == PWC_NET[0]:  # compiling takes too long to do for each
            compiled = partial(peers.matching.shift_and_multiply, True, **options)
            rivals.append(peers.torch_rival("compiled shifts", compiled, *inputs))
        yield Workload(name, forward, [*rivals, sgemm(useful_multiply_adds(shape, options))])
        grad = normal(*forward().shape)
        rivals = [
            peers.torch_rival(peer, load, *inputs, grad=grad) for peer, load in loaders.items()
        ]
        backward = partial(opsc.correlation_backward, grad, *inputs, **options)
        yield Workload(f"{name}, backward", backward, rivals)


def block_matching(lidar: Lidar) -> Iterator[Workload]:
    frames = normal(1, 1, 256, 256), normal(1, 1, 256, 256, seed=1)
    loop = Rival(
        "NumPy loop", partial(partial, peers.matching.numpy_block_matching, *frames, 32, 16)
    )
    matching = partial(opsc.correlation, *frames, 32, 16, 32)
    yield Workload("correlation of 256x256, with kernel and stride 32", matching, [loop])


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
        peers.torch_rival("PyTorch on demand", peer, *arrays),
        sgemm(arrays[0].size * 100),
    ]
    yield Workload("256x55x128, radius 4", forward, rivals)
    rival = peers.torch_rival("PyTorch on demand", peer, *arrays, grad=normal(1, 9, 9, 55, 128))
    backward = backward_of(opsc.correlation_lookup, *arrays, 4)
    yield Workload("256x55x128, radius 4, backward", backward, [rival])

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
            check = partial(assert_close, tolerance=1e-3)  # it rounds the coordinates to [-1, 1]
            rival = peers.torch_rival("PyTorch grid_sample", load, *arrays, grad=grad, check=check)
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


GROUPS = [correlation, block_matching, correlation_lookup, sampling]
