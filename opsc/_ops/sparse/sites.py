"""The checks of sites and of tables, and the reasons for a kernel's refusal."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from opsc._core.checks import (
    COUNT_LIMIT,
    Array,
    Ints,
    Shape,
    check_shape,
    checked_by_kernel,
    some_integers,
)
from opsc._core.device import to_host


def parse_grid(spatial_shape: Ints) -> Shape:
    return some_integers("spatial_shape", spatial_shape, 4, 1)


def by_axis(*options: Shape) -> list[int]:
    """For a kernel: each axis's sizes before and after, kernel, stride, padding and dilation."""
    return [value for axis in zip(*options) for value in axis]


def check_sites_shape(coords: Shape, grid: Shape) -> None:
    check_shape("coords", coords, "N", 1 + len(grid))


def _refuse_off_grid(coords: Array, limits: Shape) -> None:
    outside = np.flatnonzero((coords[:, -len(limits) :] >= limits).any(1))
    if outside.size:
        raise ValueError(
            f"coords must end below {limits}, got the site {coords[outside[0]].tolist()}"
        )


def _refuse_repeats(coords: Array) -> None:
    sites, counts = np.unique(coords, axis=0, return_counts=True)
    if len(sites) < len(coords):
        raise ValueError(f"coords must not repeat a site, got {sites[counts.argmax()].tolist()}")


@contextlib.contextmanager
def checked_sites(coords: Array, limits: Shape) -> Iterator[Array]:
    """`limits` are for the last columns."""
    with checked_by_kernel("coords", coords, 0, COUNT_LIMIT, "integers") as sites:
        try:
            yield sites
        except ValueError:
            _refuse_off_grid(on_host := to_host(coords), limits)
            _refuse_repeats(on_host)
            raise ValueError(
                "coords' batch and the padded spatial_shape must fit in 62 bits"
            ) from None


@contextlib.contextmanager
def checked_table(table: Array, inputs: int) -> Iterator[Array]:
    with checked_by_kernel("neighbours", table, -1, inputs - 1) as checked:
        try:
            yield checked
        except ValueError:
            raise ValueError("neighbours must not list one site twice for one tap") from None
