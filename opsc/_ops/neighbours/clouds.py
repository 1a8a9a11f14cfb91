"""Batches of clouds, as the kernels take them: one array of rows, and where each cloud ends."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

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


def ends_of(name: str, counts: Array, rows: int) -> Array:
    if counts.sum() != rows:
        raise ValueError(f"{name} must sum to the {rows} rows that it counts, got {counts.sum()}")
    return counts.cumsum()


class Clouds(NamedTuple):
    rows: Array
    ends: Array

    @classmethod
    def of_batch(cls, points: Array) -> Clouds:
        clouds, size, axes = batched(points, 2).shape
        return cls(points.reshape(-1, axes), size * np.arange(1, clouds + 1, dtype=np.int64))
