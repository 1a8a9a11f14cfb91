"""The overlap of one pair of rotated boxes, its losses and their slopes."""

import functools
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal

from .plane import Polygon, area, hull, inside, precisely

_STEP = Decimal("1e-25")


def _footprint(x: Decimal, y: Decimal, w: Decimal, h: Decimal, angle: Decimal) -> Polygon:
    """A float's cosine and sine, turned on by the tiny step that the angle may have taken."""
    rest = angle - Decimal(float(angle))
    cos, sin = Decimal(math.cos(angle)), Decimal(math.sin(angle))
    cos, sin = cos - rest * sin, sin + rest * cos
    diameter = 2 * (cos * cos + sin * sin).sqrt()
    return [
        (x + (u * cos - v * sin) / diameter, y + (u * sin + v * cos) / diameter)
        for u, v in [(w, h), (-w, h), (-w, -h), (w, -h)]
    ]


def _solid(box: Sequence[Decimal], z_origin: str) -> tuple[Polygon, Decimal, Decimal, Decimal]:
    """Its footprint, bottom, top and volume. A box in the plane gets a depth of 1."""
    x, y, z, *sides, angle = (
        box if len(box) == 7 else [*box[:2], Decimal(0), *box[2:4], Decimal(1), box[4]]
    )
    w, h, depth = (max(side, Decimal(0)) for side in sides)
    bottom = z if z_origin == "bottom" else z - depth / 2
    return _footprint(x, y, w, h, angle), bottom, bottom + depth, w * h * depth


def _measure(fields: Sequence[Decimal], kind: str, z_origin: str) -> Decimal:
    size = len(fields) // 2
    axes = 3 if size == 7 else 2
    apart = [fields[size + i] - fields[i] for i in range(axes)]  # so that no digits are lost
    first, low1, high1, volume1 = _solid([*[Decimal(0)] * axes, *fields[axes:size]], z_origin)
    second, low2, high2, volume2 = _solid([*apart, *fields[size + axes :]], z_origin)

    common = Decimal(0)
    if volume1 and volume2:
        common = area(inside(second, first)) * max(min(high1, high2) - max(low1, low2), Decimal(0))
    union, height = volume1 + volume2 - common, max(high1, high2) - min(low1, low2)
    iou = common / union if union else Decimal(0)
    if kind == "giou":
        return 1 - iou + (1 - union / (area(hull(first + second)) * height) if union else 1)
    if kind == "diou":
        spans = [*(max(axis) - min(axis) for axis in zip(*first, *second)), height][:axes]
        gaps = [*apart[:2], (low2 + high2 - low1 - high1) / 2][:axes]
        diagonal = sum(span**2 for span in spans)
        return 1 - iou + (sum(gap**2 for gap in gaps) / diagonal if diagonal else 0)
    if kind == "log":
        return -max(iou, Decimal("1e-6")).ln()
    iof = common / volume1 if common else common
    return {"iou": iou, "iof": iof, "area": common, "linear": 1 - iou, "square": 1 - iou**2}[kind]


def measure(
    box1: Iterable[float], box2: Iterable[float], kind: str = "iou", z_origin: str = "center"
) -> float:
    """`kind` is "iou", "iof", "area" or a loss."""
    return _remembered(tuple(map(float, [*box1, *box2])), kind, z_origin)


@functools.lru_cache(maxsize=4096)
@precisely
def _remembered(both: tuple[float, ...], kind: str, z_origin: str) -> float:
    finite = all(map(math.isfinite, both))
    return float(_measure([*map(Decimal, both)], kind, z_origin)) if finite else math.nan


@functools.lru_cache(maxsize=4096)
@precisely
def slopes(both: tuple[float, ...], kind: str, z_origin: str) -> list[float]:
    """By each field of the first box and then of the second. At a kink, the mean of both sides."""
    if not all(map(math.isfinite, both)):
        return [math.nan] * len(both)

    def moved(index: int, by: Decimal) -> Decimal:
        fields = [
            Decimal(value) + by if i == index else Decimal(value) for i, value in enumerate(both)
        ]
        return _measure(fields, kind, z_origin)

    return [float((moved(i, _STEP) - moved(i, -_STEP)) / (2 * _STEP)) for i in range(len(both))]
