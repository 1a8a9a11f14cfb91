"""The checks of sites and of tables.

The kernels check these large arrays as they read them. Only after a refusal is its reason sought.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from opsc._core.checks import Array, Ints, Shape, check_indices, check_shape, integers
from opsc._core.messages import shown


def parse_grid(spatial_shape: Ints) -> Shape:
    sizes: Any = spatial_shape.tolist() if hasattr(spatial_shape, "tolist") else spatial_shape
    if not isinstance(sizes, (tuple, list)) or not 1 <= len(sizes) <= 4:
        raise ValueError(f"spatial_shape must have 1 to 4 sizes, got {shown(spatial_shape)}")
    return integers("spatial_shape", sizes, len(sizes), 1)


def check_sites_shape(coords: Shape, grid: Shape) -> None:
    check_shape("coords", coords, "N", 1 + len(grid))


def refuse_off_grid(coords: Array, limits: Shape) -> None:
    """`limits` are for the last columns."""
    outside = np.flatnonzero((coords[:, -len(limits) :] >= limits).any(1))
    if outside.size:
        raise ValueError(
            f"coords must end below {limits}, got the site {coords[outside[0]].tolist()}"
        )


def refuse_repeats(coords: Array) -> None:
    sites, counts = np.unique(coords, axis=0, return_counts=True)
    if len(sites) < len(coords):
        raise ValueError(f"coords must not repeat a site, got {sites[counts.argmax()].tolist()}")


@contextlib.contextmanager
def checking_sites(coords: Array, grid: Shape) -> Iterator[None]:
    try:
        yield
    except ValueError:
        refuse_off_grid(coords, grid)
        refuse_repeats(coords)
        raise ValueError("coords' batch and the padded spatial_shape must fit in 62 bits") from None


@contextlib.contextmanager
def checked_table(table: Array, inputs: int) -> Iterator[Array]:
    """Gives the table as the kernels take it."""
    if table.dtype.kind not in "iu" and table.size:
        raise TypeError(f"neighbours must hold integers, got {table.dtype}")
    if table.dtype != np.int32 or inputs == 0:
        check_indices("neighbours", table, -1, inputs - 1)
    try:
        yield table.astype(np.int32, copy=False)
    except ValueError:
        check_indices("neighbours", table, -1, inputs - 1)
        raise ValueError("neighbours must not list one site twice for one tap") from None
