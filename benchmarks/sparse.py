"""Sparse convolution on a whole sweep, at SECOND's voxel size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Rival, Run, Workload, assert_close, backward_of, yardstick
from scenes import Floats, Lidar, normal

import opsc

GRID = 41, 1600, 1408
# Output channels, and for a strided layer its kernel, stride and padding.
ENCODER: list[Any] = [
    *[(16,)] * 2,
    *[(32, 3, 2, 1), (32,), (32,)],
    *[(64, 3, 2, 1), (64,), (64,)],
    *[(64, 3, 2, (0, 1, 1)), (64,), (64,)],
    (128, (3, 1, 1), (2, 1, 1), 0),
]


def _voxels(lidar: Lidar) -> tuple[Floats, Any]:
    """In the order of the scan, which is not sorted."""
    limits = 0, -40, -3, 70.4, 40, 1
    points, sites, _ = opsc.voxelization(lidar.sweep, (0.05, 0.05, 0.1), limits, 1, None)
    return points[:, 0], np.pad(sites, [(0, 0), (1, 0)])


def _encoder(ops: Any, weights: list[Any]) -> Any:
    import torch

    layers, channels, level = [], 4, 0
    for (width, *window), weight in zip(ENCODER, weights or [None] * len(ENCODER)):
        level += bool(window)
        kind, key = (ops.SparseConv3d, None) if window else (ops.SubMConv3d, f"level {level}")
        layer = kind(channels, width, *(window or [3]), bias=False, indice_key=key)
        if weight is not None:
            layer.weight.data = weight.detach().movedim(-1, 0).contiguous()  # spconv 2's layout
        layers += [layer, torch.nn.BatchNorm1d(width), torch.nn.ReLU()]
        channels = width
    return ops.SparseSequential(*layers).eval().requires_grad_(False)


def sparse_encoder(lidar: Lidar) -> Iterator[Workload]:
    """Through `opsc.torch`, with its tables, BatchNorm, ReLU and the dense result."""
    import torch

    import opsc.torch

    inputs = *map(torch.tensor, _voxels(lidar)), list(GRID), 1
    ours = _encoder(opsc.torch, [])

    def run(ops: Any, model: Any) -> Any:
        return model(ops.SparseConvTensor(*inputs)).dense().numpy()

    def spconv() -> Run:
        import spconv.pytorch as ops

        theirs = partial(run, ops, _encoder(ops, [layer.weight for layer in list(ours)[::3]]))
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # on more, it gives wrong rows
        expected = theirs()
        torch.set_num_threads(threads)
        scale = np.abs(expected).max()
        assert_close(run(opsc.torch, ours) / scale, expected / scale)
        return theirs

    rivals = [Rival("spconv", spconv, None, 5, spins=True)]
    yield Workload("SECOND's middle encoder", partial(run, opsc.torch, ours), rivals)


def _spconv_table(sites: Any, stride: int, speedup: float) -> Rival:
    def prepare() -> Run:
        import torch
        from spconv.core import ConvAlgo
        from spconv.pytorch.ops import get_indice_pairs

        options = [[value] * 3 for value in (3, stride, 1, 1, 0)]
        return partial(
            get_indice_pairs,
            torch.tensor(sites),
            1,
            list(GRID),
            ConvAlgo.Native,
            *options,
            stride == 1,
        )

    def as_many_pairs(ours: Any, theirs: Any) -> None:
        table = ours if stride == 1 else ours[1]
        np.testing.assert_array_equal((table >= 0).sum(1)[:13], theirs[2][:13])

    return Rival("spconv", prepare, as_many_pairs, speedup, spins=True)


def sparse_tables(lidar: Lidar) -> Iterator[Workload]:
    _, sites = _voxels(lidar)
    run = partial(opsc.submanifold_neighbours, sites, GRID)
    yield Workload(f"submanifold, {len(sites):,} sites", run, [_spconv_table(sites, 1, 10)])
    run = partial(opsc.sparse_neighbours, sites, GRID, 3, 2, 1)
    yield Workload("stride 2", run, [_spconv_table(sites, 2, 1)])


def sparse_layers(lidar: Lidar) -> Iterator[Workload]:
    """One submanifold layer, without its table. Only pairs of active sites count as useful."""
    _, sites = _voxels(lidar)
    table, square = opsc.submanifold_neighbours(sites, GRID), normal(1024, 1024)
    pairs = np.count_nonzero(table >= 0)
    for inputs, outputs, target in [
        (64, 64, 0.8),
        (32, 32, 0.6),
        (16, 16, 0.3),
        (4, 16, 0),
        (5, 16, 0),
        (19, 19, 0),
    ]:
        arrays = normal(len(sites), inputs), table, normal(27, inputs, outputs)
        share = pairs * inputs * outputs / 1024**3
        product = partial(partial, np.matmul, square, square)
        sgemm = Rival("sgemm, per multiply-add", product, None, target, share=share, spins=True)
        forward, name = partial(opsc.sparse_conv, *arrays), f"{inputs} to {outputs} channels"
        yield Workload(name, forward, [sgemm])
        rivals = [yardstick("forward", forward, 2.5 if target else 3)]
        yield Workload(f"{name}, backward", backward_of(opsc.sparse_conv, *arrays), rivals)

    def layer(sites: Any, features: Floats, weight: Floats) -> None:
        opsc.sparse_conv(features, opsc.submanifold_neighbours(sites, GRID), weight)

    batch = np.vstack([sites + np.int32([i, 0, 0, 0]) for i in range(10)])
    runs, peaks = [], []
    for chosen in (sites, batch):
        runs.append(partial(layer, chosen, normal(len(chosen), 32), normal(27, 32, 32)))
        opsc._opsc.read_scratch_peak()
        runs[-1]()
        peaks.append(opsc._opsc.read_scratch_peak())
    name = f"10 sweeps with their table, 32 channels ({peaks[1] / peaks[0]:.1f}x the scratch)"
    yield Workload(name, runs[1], [Rival("10 calls on one", lambda: runs[0], None, None, share=10)])


GROUPS = [sparse_encoder, sparse_tables, sparse_layers]
