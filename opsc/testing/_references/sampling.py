"""mmcv's two rules for one sample. Each gives (row, column, weight, slope by y, slope by x)."""

import math
from typing import Any


def zero_sample(y: float, x: float, height: int, width: int) -> list[Any]:
    if not (-1 < y < height and -1 < x < width):
        return []
    top, left = math.floor(y), math.floor(x)
    rows = (top, top + 1 - y, -1), (top + 1, y - top, 1)
    columns = (left, left + 1 - x, -1), (left + 1, x - left, 1)
    return [
        (row, column, wy * wx, dy * wx, wy * dx)
        for row, wy, dy in rows
        for column, wx, dx in columns
        if 0 <= row < height and 0 <= column < width
    ]


def clamp_sample(y: float, x: float, height: int, width: int) -> list[Any]:
    if not (-1 <= y <= height and -1 <= x <= width and height * width):
        return []
    inside = zero_sample(min(max(y, 0), height - 1), min(max(x, 0), width - 1), height, width)
    moves_y, moves_x = 0 <= y < height - 1, 0 <= x < width - 1
    # A sample that has moved to the first row or column reads no other.
    inside = [tap for tap in inside if not (y < 0 < tap[0] or x < 0 < tap[1])]
    return [(row, column, w, dy * moves_y, dx * moves_x) for row, column, w, dy, dx in inside]
