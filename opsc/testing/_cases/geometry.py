"""Random boxes and polygons."""

from typing import Any

import numpy as np

from opsc._core.checks import Array
from opsc.testing import _references
from opsc.testing._cases.case import Draw

_FAR = {"x": 30_000, "y": -20_000, "z": 10_000}  # where float32 has steps of about 0.002


def far(array: Any, columns: str) -> Array:
    """`columns` names the axis of each of the first columns, as in "xyxy"."""
    moved = np.array(array, np.float64)
    moved[..., : len(columns)] += [_FAR[axis] for axis in columns]
    return moved


def upright(draw: Draw, count: int, spread: float = 8) -> Array:
    low = draw.uniform(0, spread, count, 2)
    return np.hstack([low, low + draw.uniform(3, 9, count, 2)])


def rotated(draw: Draw, count: int, spread: float = 2) -> Array:
    return draw.uniform([-spread, -spread, 1, 1, -4], [spread, spread, 6, 3, 4], count, 5)


def solid(draw: Draw, boxes: Array) -> Array:
    z, depth = draw.uniform(-0.5, 0.5, len(boxes)), draw.uniform(1, 3, len(boxes))
    return np.column_stack([boxes[:, :2], z, boxes[:, 2:4], depth, boxes[:, 4]])


def around_origin(draw: Draw, *shape: int) -> Array:
    """3D boxes whose z is the bottom."""
    return draw.uniform([-1, -1, -2, 3, 2, 2, -3], [1, 1, -1, 5, 3, 4, 3], *shape, 7)


def corners(boxes: Any) -> Array:
    return _references.boxes_to_corners(np.asarray(boxes, np.float64)).reshape(-1, 8)


def quadrilaterals(draw: Draw, count: int, spread: float = 2) -> Array:
    return corners(rotated(draw, count, spread)) + draw.uniform(-0.2, 0.2, count, 8)


def exact_rectangles(draw: Draw, count: int) -> Array:
    """(count, 4, 2). Around rounded corners, two fits would nearly tie."""
    along = draw.among([3 + 4j, 4 + 1j, -2 + 5j, -5 + 2j, 1 - 6j, -7 - 3j], count, 1)
    sides = draw.among([3, 0.25, 2, 0.5, 1.5, 0.75], count, 1) * [0, 0, 1j, 1j] + [0, 1, 1, 0]
    points = along * sides
    return np.stack([points.real, points.imag], -1) + draw.whole(-9, 9, count, 1, 2)
