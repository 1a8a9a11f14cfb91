"""Sparse convolution on a whole sweep, at SECOND's voxel size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Rival, Run, Workload, assert_close, backward_of, sgemm, yardstick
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

    rivals = [Rival("spconv", spconv, None, spins=True)]
    yield Workload("SECOND's middle encoder", partial(run, opsc.torch, ours), rivals)


def _spconv_table(sites: Any, stride: int) -> Rival:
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

    return Rival("spconv", prepare, as_many_pairs, spins=True)


def sparse_tables(lidar: Lidar) -> Iterator[Workload]:
    _, sites = _voxels(lidar)
    run = partial(opsc.submanifold_neighbours, sites, GRID)
    yield Workload(f"submanifold, {len(sites):,} sites", run, [_spconv_table(sites, 1)])
    run = partial(opsc.sparse_neighbours, sites, GRID, 3, 2, 1)
    yield Workload("stride 2", run, [_spconv_table(sites, 2)])


def sparse_layers(lidar: Lidar) -> Iterator[Workload]:
    """One submanifold layer, without its table. Only pairs of active sites count as useful."""
    _, sites = _voxels(lidar)
    table = opsc.submanifold_neighbours(sites, GRID)
    pairs = np.count_nonzero(table >= 0)
    for inputs, outputs in [(64, 64), (32, 32), (16, 16), (4, 16)]:
        arrays = normal(len(sites), inputs), table, normal(27, inputs, outputs)
        forward, name = partial(opsc.sparse_conv, *arrays), f"{inputs} to {outputs} channels"
        yield Workload(name, forward, [sgemm(int(pairs) * inputs * outputs)])
        rivals = [yardstick("forward", forward)]
        yield Workload(f"{name}, backward", backward_of(opsc.sparse_conv, *arrays), rivals)


GROUPS = [sparse_encoder, sparse_tables, sparse_layers]
