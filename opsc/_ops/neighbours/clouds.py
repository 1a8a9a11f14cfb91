"""Batches of clouds, as the kernels take them: one array of rows, and each cloud's size."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.checks import Array, Shape, check_shape


def batched(array: Array, axes: int) -> Array:
    """With one batch axis before its last `axes`."""
    return array.reshape(math.prod(array.shape[:-axes]), *array.shape[-axes:])


def check_batch(name: str, shape: Shape, other: str, batch: Shape, *pattern: int | str) -> None:
    check_shape(name, shape, ..., *pattern)
    if tuple(shape[: -len(pattern)]) != tuple(batch):
        raise ValueError(
            f"{name} must have the batch axes of {other}, {tuple(batch)}, before its last "
            f"{len(pattern)}, got {tuple(shape)}"
        )


def check_cloud(name: str, shape: Shape) -> None:
    check_shape(name, shape, ..., "N", "D")
    if shape[-1] == 0:
        raise ValueError(f"{name} must have coordinates, got shape {tuple(shape)}")


def check_two_clouds(names: list[str], first: Shape, second: Shape) -> None:
    check_cloud(names[0], first)
    check_batch(names[1], second, names[0], first[:-2], "M", "D")
    if first[-1] != second[-1]:
        raise ValueError(
            f"{' and '.join(names)} must have as many coordinates, got {first[-1]} and {second[-1]}"
        )


def check_counts(name: str, counts: Array, rows: int) -> None:
    """A GPU's kernel checks its own."""
    if isinstance(counts, np.ndarray) and counts.sum() != rows:
        raise ValueError(f"{name} must sum to the {rows} rows that it counts, got {counts.sum()}")


class Clouds(NamedTuple):
    rows: Array
    clouds: int
    sizes: Array | None  # None if they are equal

    @classmethod
    def of_batch(cls, points: Array) -> Clouds:
        return cls(points.reshape(-1, points.shape[-1]), math.prod(points.shape[:-2]), None)

    @classmethod
    def of_stack(cls, rows: Array, name: str, counts: Array) -> Clouds:
        check_counts(name, counts, len(rows))
        return cls(rows, len(counts), counts)


def summed_by_point(rows: Array, points: Array, count: int) -> Array:
    """Adds (B, M, C) up into (B, count, C), as (B, M) say. A point of -1 is none."""
    sums = empty(rows, (len(rows), count, rows.shape[2]))
    indices = points.astype(np.int64, copy=False) if isinstance(points, np.ndarray) else points
    as_one_group = indices.reshape(len(rows), 1, rows.shape[1], 1)
    _opsc.grouping_backward(True, as_one_group, None, sums, rows.swapaxes(1, 2)[:, None])
    return sums
