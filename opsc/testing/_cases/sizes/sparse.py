"""Sparse layers."""

import math
from collections.abc import Iterator

import numpy as np

from opsc._core.checks import Array, Shape
from opsc.testing._cases.case import Cases, Draw, case
from opsc.testing._cases.sizes.axes import Sizes, long, sizes

_GRID = "clouds", "layers", "rows", "columns", "sites*"


def _sites(draw: Draw, n: Sizes) -> tuple[Array, Shape]:
    """The last two are neighbours, in the grid's far corner."""
    grid = n.clouds, *(size + 5 * (n.sites > 64) for size in (n.layers, n.rows, n.columns))
    volume = math.prod(grid)
    count = n.sites if n.sites > 64 else min(volume // 2 - 1, 99)
    cells = [*draw.permutation(volume - 2)[: count - 2], volume - 2, volume - 1]
    return np.column_stack(np.unravel_index(cells, grid)), grid[1:]


def submanifold_neighbours(draw: Draw) -> Cases:
    for n in sizes(*_GRID):
        yield case(n.name, *_sites(draw, n))
    yield case("75 taps", *_sites(draw, long("sites*")), kernel_size=(3, 5, 5))


def sparse_neighbours(draw: Draw) -> Cases:
    for each in submanifold_neighbours(draw):
        yield case(each.name, *each.args, stride=2, padding=2, **each.kwargs)


def sparse_to_dense(draw: Draw) -> Cases:
    for n in sizes(*_GRID, "channels"):
        sites, grid = _sites(draw, n)
        yield case(n.name, draw.normal(len(sites), n.channels), sites, grid, n.clouds)


def _tables(draw: Draw, *others: str) -> Iterator[tuple[Sizes, int, Array]]:
    """With their count of inputs. The last output alone reads the last two inputs."""
    for n in sizes("taps", *others, "outputs* inputs*"):
        inputs, outputs = n.inputs + 8, n.outputs + 8
        room = inputs + outputs
        rows = np.stack([draw.permutation(room)[:outputs] for _ in range(n.taps)])
        table = np.where(rows < inputs - 2, rows, -1).astype(np.int32)
        table[:, -1] = [-1] * (n.taps - 2) + [inputs - 2, inputs - 1]
        yield n, inputs, table


def inverse_neighbours(draw: Draw) -> Cases:
    for n, inputs, table in _tables(draw):
        yield case(n.name, table, inputs)


def sparse_conv(draw: Draw) -> Cases:
    for n, inputs, table in _tables(draw, "channels filters"):
        weight, bias = draw.normal(n.taps, n.channels, n.filters), draw.normal(n.filters)
        yield case(n.name, draw.normal(inputs, n.channels), table, weight, bias)


def sparse_max_pool(draw: Draw) -> Cases:
    for n, inputs, table in _tables(draw, "channels"):
        features = draw.normal(inputs, n.channels)
        features[-2:] = np.sort(abs(features[-2:]), 0)
        yield case(n.name, features, table)
