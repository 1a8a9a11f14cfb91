"""Finding the output sites of a sparse layer, and their neighbours."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import (
    COUNT_LIMIT,
    OPTION_LIMIT,
    Array,
    Int,
    Ints,
    Shape,
    check_shape,
    flag,
    integer,
    integers,
)
from opsc._core.description import Operator, OutputShape, Typed, Unknown, Verbatim
from opsc._core.registry import described_by
from opsc._ops.sparse.sites import (
    by_axis,
    check_sites_shape,
    checked_sites,
    checked_table,
    parse_grid,
)


def _parse_kernel(kernel_size: Ints, axes: int) -> Shape:
    kernel = integers("kernel_size", kernel_size, axes, 1)
    if math.prod(kernel) > OPTION_LIMIT:
        raise ValueError(f"kernel_size must give at most {OPTION_LIMIT} taps, got {kernel}")
    return kernel


@dataclass(eq=False, repr=False)
class SubmanifoldNeighbours(Operator):
    spatial_shape: tuple[int, ...]
    kernel_size: tuple[int, ...]
    dilation: tuple[int, ...]

    name = "submanifold_neighbours"
    inputs = {"coords": Verbatim()}
    outputs = {"neighbours": Typed()}
    runs_on_gpu = checks_values = True

    @classmethod
    def parse(cls, spatial_shape: Ints, kernel_size: Ints, dilation: Ints) -> SubmanifoldNeighbours:
        grid = parse_grid(spatial_shape)
        return cls(
            grid,
            _parse_kernel(kernel_size, len(grid)),
            integers("dilation", dilation, len(grid), 1),
        )

    def shapes(self, coords: Shape) -> list[Shape]:
        check_sites_shape(coords, self.spatial_shape)
        return [(math.prod(self.kernel_size), coords[0])]

    def forward(self, call: Call, coords: Array) -> Array:
        table, grid, kernel = call.empty(), self.spatial_shape, self.kernel_size
        padding = tuple(size // 2 * step for size, step in zip(kernel, self.dilation))
        axes = by_axis(grid, grid, kernel, (1,) * len(grid), padding, self.dilation)
        with checked_sites(coords, grid) as sites:
            _opsc.submanifold_table(sites, *axes, table)
        return table


@dataclass(eq=False, repr=False)
class SparseNeighbours(Operator):
    spatial_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool

    name = "sparse_neighbours"
    inputs = {"coords": Verbatim()}
    outputs = {"coords": Typed(), "neighbours": Typed(), "spatial_shape": Typed()}
    static_shapes = False
    runs_on_gpu = checks_values = True

    @classmethod
    def parse(
        cls,
        spatial_shape: Ints,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        transposed: bool,
        output_padding: Ints,
    ) -> SparseNeighbours:
        grid, transposed = parse_grid(spatial_shape), flag("transposed", transposed)
        options = (
            _parse_kernel(kernel_size, len(grid)),
            integers("stride", stride, len(grid), 1),
            integers("padding", padding, len(grid), 0),
            integers("dilation", dilation, len(grid), 1),
        )
        extra = integers("output_padding", output_padding, len(grid), 0, OPTION_LIMIT * transposed)
        sizes = [
            (n - 1) * s - 2 * p + d * (k - 1) + 1 + e
            if transposed
            else (n + 2 * p - d * (k - 1) - 1) // s + 1
            for n, k, s, p, d, e in zip(grid, *options, extra)
        ]
        if not all(1 <= size <= OPTION_LIMIT for size in sizes):
            raise ValueError(
                f"kernel_size, stride and padding must give output sizes from 1 to {OPTION_LIMIT}, "
                f"got {sizes} from the spatial_shape {grid}"
            )
        return cls(grid, tuple(sizes), *options, transposed)

    def shapes(self, coords: Shape) -> list[OutputShape]:
        check_sites_shape(coords, self.spatial_shape)
        sites = Unknown("sites")
        return [(sites, coords[1]), (math.prod(self.kernel_size), sites), (len(self.output_shape),)]

    def forward(self, call: Call, coords: Array) -> tuple[Array, Array, Array]:
        grids, kernel = (self.spatial_shape, self.output_shape), self.kernel_size
        axes = by_axis(*grids, kernel, self.stride, self.padding, self.dilation)
        grid = call.empty(2)
        with checked_sites(coords, self.spatial_shape) as given:
            sites, table = _opsc.reach_sites(given, *axes, self.transposed, grid)
        sites = sites.reshape(len(sites) // coords.shape[1], coords.shape[1])
        return sites, table.reshape(math.prod(kernel), len(sites)), grid


def inverse_of(table: Array, inputs: int, checks: bool = True) -> Array:
    inverse = empty(table, (len(table), inputs), np.int32)
    with checked_table(table, inputs) as checked:
        _opsc.invert_table(checked, checks, inverse)
    return inverse


@dataclass(eq=False, repr=False)
class InverseNeighbours(Operator):
    num_inputs: int

    name = "inverse_neighbours"
    inputs = {"neighbours": Verbatim()}
    outputs = {"neighbours": Typed()}
    runs_on_gpu = checks_values = True

    @classmethod
    def parse(cls, num_inputs: Int) -> InverseNeighbours:
        return cls(integer("num_inputs", num_inputs, 0, COUNT_LIMIT))

    def shapes(self, table: Shape) -> list[Shape]:
        check_shape("neighbours", table, "T", "M")
        return [(table[0], self.num_inputs)]

    def forward(self, call: Call, table: Array) -> Array:
        return inverse_of(table, self.num_inputs)


@described_by(SubmanifoldNeighbours)
def submanifold_neighbours(
    coords: ArrayLike, spatial_shape: Ints, kernel_size: Ints = 3, dilation: Ints = 1
) -> Array:
    """Find the table of a submanifold layer, whose output has the sites of its input.

    Tap ``t`` of site ``o`` reads the site at ``o + (t - kernel_size // 2) * dilation``.

    Parameters
    ----------
    coords : array_like of int, shape (N, 1 + D)
        The active sites, in any order: a batch index, and then a position on the grid. One that is
        off the grid or repeated is a ValueError.
    spatial_shape : sequence of D ints
    kernel_size, dilation : int or D ints

    Returns
    -------
    ndarray of int32, shape (T, N)
        For each tap, along the kernel's rows, and each site: the row that it reads, or -1.

    Examples
    --------
    >>> opsc.submanifold_neighbours([[0, 5], [0, 4], [0, 9]], [10]).tolist()
    [[1, -1, -1], [0, 1, 2], [-1, 0, -1]]
    """
    return Call(SubmanifoldNeighbours.parse(spatial_shape, kernel_size, dilation), coords).forward()


@described_by(SparseNeighbours)
def sparse_neighbours(
    coords: ArrayLike,
    spatial_shape: Ints,
    kernel_size: Ints = 3,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    *,
    transposed: bool = False,
    output_padding: Ints = 0,
) -> tuple[Array, Array, Array]:
    """Find the sites that a regular or transposed layer reaches, and their table.

    Tap ``t`` joins input ``i`` and output ``o`` where ``i = o * stride - padding + t * dilation``.
    In a transposed layer, ``i`` and ``o`` change places.

    Parameters
    ----------
    coords : array_like of int, shape (N, 1 + D)
        The active sites, in any order: a batch index, and then a position on the grid. One that is
        off the grid or repeated is a ValueError.
    spatial_shape : sequence of D ints
    kernel_size, stride, padding, dilation : int or D ints
    transposed : bool
        Whether the layer upsamples.
    output_padding : int or D ints
        Enlarges the grid of a transposed layer.

    Returns
    -------
    coords : ndarray of int32, shape (M, 1 + D)
        The output's sites, in lexicographic order.
    neighbours : ndarray of int32, shape (T, M)
        For each tap, along the kernel's rows, and each site: the row that it reads, or -1.
    spatial_shape : ndarray of int32, shape (D,)
        The output's grid, which is a dense convolution's.

    Examples
    --------
    >>> [part.tolist() for part in opsc.sparse_neighbours([[0, 5], [0, 4], [0, 9]], [10], 2, 2)]
    [[[0, 2], [0, 4]], [[1, -1], [0, 2]], [5]]
    """
    options = stride, padding, dilation, transposed, output_padding
    return Call(SparseNeighbours.parse(spatial_shape, kernel_size, *options), coords).forward()


@described_by(InverseNeighbours)
def inverse_neighbours(neighbours: ArrayLike, num_inputs: Int) -> Array:
    """Run a table backwards, for an inverse layer, which restores the sites of an earlier one.

    Parameters
    ----------
    neighbours : array_like of int, shape (T, M)
        The earlier layer's table.
    num_inputs : int
        How many sites its input had.

    Returns
    -------
    ndarray of int32, shape (T, num_inputs)

    Examples
    --------
    >>> opsc.inverse_neighbours([[1, -1], [0, 2]], 3).tolist()
    [[-1, 0, -1], [0, -1, 1]]
    """
    return Call(InverseNeighbours.parse(num_inputs), neighbours).forward()
