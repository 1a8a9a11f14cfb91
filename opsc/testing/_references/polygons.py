"""Quadrilaterals and convex hulls, by polygon clipping at 60 digits."""

import functools
import itertools
from decimal import Decimal
from typing import Any

import numpy as np

from .plane import Polygon, area, edges, hull, inside, precisely, turn
from .types import Array, Arrays, Gradients

ROUNDING = Decimal("1e-45")


def _exact(row: Any) -> Polygon | None:
    """A list of points, or None if one is not finite."""
    pairs = np.reshape(row, (-1, 2)).tolist()
    return [(Decimal(x), Decimal(y)) for x, y in pairs] if np.isfinite(pairs).all() else None


def _quad(row: Any) -> Polygon | None:
    """Counter-clockwise, and its hull if it crosses itself."""
    if not (q := _exact(row)):
        return None
    for a, b, c, d in (q, q[1:] + q[:1]):
        if turn(a, b, c) * turn(a, b, d) < 0 and turn(c, d, a) * turn(c, d, b) < 0:
            return hull(q)
    return q if area(q) >= 0 else q[::-1]


def _convex(row: Any) -> Polygon | None:
    points = _exact(row)
    return points and (hull(points) or points)


def _common(polygon: Any, quad: Any) -> Decimal:
    """The window of a clipping must be convex, so the quadrilateral is two signed triangles."""
    total = Decimal(0)
    for triangle in (quad[:3], [quad[0], *quad[2:]]):
        if sign := area(triangle).compare(0):
            total += sign * area(inside(polygon, triangle[:: int(sign)]))
    return total if total > ROUNDING * area(polygon) > 0 else Decimal(0)


def _iou(polygon: Any, quad: Any, mode: str = "iou") -> float:
    if not (polygon and quad):
        return np.nan
    if not (common := _common(polygon, quad)):
        return 0.0
    return float(common / (area(polygon) + (area(quad) - common) * (mode == "iou")))


def _remembering(measure: Any) -> Any:
    """Measures a pair of polygons once, however often it comes."""
    known = functools.cache(lambda *pair: measure(*[each and list(each) for each in pair]))
    return lambda *pair: known(*[each and tuple(each) for each in pair])


def _every_pair(measure: Any, firsts: Any, seconds: Any, dtype: Any = float) -> Array:
    seconds, measure = list(map(_quad, seconds)), _remembering(measure)
    rows = [[measure(first, second) for second in seconds] for first in firsts]
    return np.array(rows, dtype).reshape(len(rows), len(seconds))


@precisely
def box_iou_quadri(
    polygons1: Array, polygons2: Array, mode: str = "iou", aligned: bool = False
) -> Array:
    if aligned:
        return np.array([_iou(_quad(a), _quad(b), mode) for a, b in zip(polygons1, polygons2)])
    return _every_pair(lambda a, b: _iou(a, b, mode), map(_quad, polygons1), polygons2)


@precisely
def convex_iou(pointsets: Array, polygons: Array) -> Array:
    return _every_pair(_iou, map(_convex, pointsets), polygons)


@precisely
def nms_quadri(
    polygons: Array, scores: Array, iou_threshold: float, labels: Array | None = None
) -> Array:
    quads = list(map(_quad, polygons))
    kept: list[int] = []
    corners = polygons.reshape(-1, 4, 2)
    low, high = corners.min(1), corners.max(1)
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        near = (low <= high[i]).all(1) & (high >= low[i]).all(1)
        rivals = [j for j in kept if near[j] and (labels is None or labels[i] == labels[j])]
        if not any(_iou(quads[i], quads[j]) > iou_threshold for j in rivals):
            kept.append(i)
    return np.array(kept, np.int64)


def _holds(points: Any, quad: Any) -> bool:
    """By the angle that the boundary sweeps around the point."""
    if not (points and quad):
        return False
    (p,), swept = points, 0.0
    for a, b in edges(quad):
        side, along = turn(p, a, b), (a[0] - p[0]) * (b[0] - p[0]) + (a[1] - p[1]) * (b[1] - p[1])
        if side == 0 and along <= 0:
            return True
        swept += np.arctan2(float(side), float(along))
    return abs(swept) > np.pi


@precisely
def points_in_polygons(points: Array, polygons: Array) -> Array:
    return _every_pair(_holds, map(_exact, points), polygons, bool)


def _giou(points: Any, quad: Any) -> Decimal:
    outline = hull(points) or points
    common = _common(outline, quad)
    union = area(outline) + area(quad) - common
    return common / union + union / area(hull(outline + quad)) - 1 if union else Decimal(-1)


@precisely
def convex_giou(pointsets: Array, polygons: Array, slopes: bool = True) -> Arrays:
    gious, gradients, step = (
        np.full(len(pointsets), np.nan),
        np.full(pointsets.shape, np.nan),
        Decimal("1e-20"),
    )
    giou = _remembering(_giou)
    for row, (points, quad) in enumerate(zip(map(_exact, pointsets), map(_quad, polygons))):
        if not (points and quad):
            continue
        gious[row] = here = giou(points, quad)
        for k, axis in np.ndindex(len(points) * slopes, 2):
            moved = (points[k][0] + step * (1 - axis), points[k][1] + step * axis)
            there = giou([*points[:k], moved, *points[k + 1 :]], quad)
            gradients[row].flat[2 * k + axis] = (there - here) / step
    return gious, gradients


@precisely
def convex_giou_backward(grad: Array, pointsets: Array, polygons: Array) -> Gradients:
    return [(grad * convex_giou(pointsets, polygons)[1].T).T]


def _rectangle_along(points: Array, p: Any, q: Any) -> tuple[float, Array]:
    unit = np.exp(1j * (np.angle(q - p) % (np.pi / 2)))
    x, y = (points / unit).real, (points / unit).imag
    corners = np.add([x.max(), x.min(), x.min(), x.max()], 1j * np.repeat([y.min(), y.max()], 2))
    return np.ptp(x) * np.ptp(y), corners * unit


@precisely
def min_area_polygons(pointsets: Array) -> Array:
    """Of the sides that tie, the documented order takes the first."""
    output = np.full((len(pointsets), 4, 2), np.nan)
    for row, given in enumerate(pointsets):
        if not (exact := _exact(given)):
            continue
        origin = complex(*exact[0])  # so that no digits are lost
        points = np.array([complex(*point) - origin for point in exact])
        sides: Any = itertools.combinations(sorted(exact), 2)
        if len(points) != 4:
            outline = hull(exact) or sorted(exact)
            start = outline.index(min(outline))
            sides = edges(outline[start:] + outline[:start])
        fits = [_rectangle_along(points, complex(*p), complex(*q)) for p, q in sides]
        least = min(size for size, _ in fits)
        corners = origin + next(corners for size, corners in fits if size <= least * (1 + 1e-12))
        output[row] = np.transpose([corners.real, corners.imag])
    return output.reshape(-1, 8) if pointsets.ndim == 2 else output
