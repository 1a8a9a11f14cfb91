"""Quadrilaterals and convex hulls, by polygon clipping at 60 digits."""

import itertools
from decimal import Decimal

import numpy as np

from .clipping import _area, _clip, _edges, _hull, _turn

__all__ = [
    "box_iou_quadri",
    "convex_giou",
    "convex_giou_backward",
    "convex_iou",
    "min_area_polygons",
    "nms_quadri",
    "points_in_polygons",
]

ROUNDING = Decimal("1e-45")


def _exact(row):
    """A list of points, or None if one is not finite."""
    pairs = np.reshape(row, (-1, 2)).tolist()
    return [(Decimal(x), Decimal(y)) for x, y in pairs] if np.isfinite(pairs).all() else None


def _quad(row):
    """Counter-clockwise, and its hull if it crosses itself."""
    if not (q := _exact(row)):
        return None
    for a, b, c, d in (q, q[1:] + q[:1]):
        if _turn(a, b, c) * _turn(a, b, d) < 0 and _turn(c, d, a) * _turn(c, d, b) < 0:
            return _hull(q)
    return q if _area(q) >= 0 else q[::-1]


def _convex(row):
    points = _exact(row)
    return points and (_hull(points) or points)


def _common(polygon, quad):
    """The window of a clipping must be convex, so the quadrilateral is two signed triangles."""
    total = Decimal(0)
    for triangle in (quad[:3], [quad[0], *quad[2:]]):
        if sign := _area(triangle).compare(0):
            total += sign * _area(_clip(polygon, triangle[:: int(sign)]))
    return total if total > ROUNDING * _area(polygon) > 0 else Decimal(0)


def _iou(polygon, quad, mode="iou"):
    if not (polygon and quad):
        return np.nan
    if not (common := _common(polygon, quad)):
        return 0.0
    return float(common / (_area(polygon) + (_area(quad) - common) * (mode == "iou")))


def _every_pair(measure, firsts, seconds, dtype=float):
    seconds = list(map(_quad, seconds))
    rows = [[measure(first, second) for second in seconds] for first in firsts]
    return np.array(rows, dtype).reshape(len(rows), len(seconds))


def box_iou_quadri(polygons1, polygons2, mode="iou", aligned=False):
    if aligned:
        return np.array([_iou(_quad(a), _quad(b), mode) for a, b in zip(polygons1, polygons2)])
    return _every_pair(lambda a, b: _iou(a, b, mode), map(_quad, polygons1), polygons2)


def convex_iou(pointsets, polygons):
    return _every_pair(_iou, map(_convex, pointsets), polygons)


def nms_quadri(polygons, scores, iou_threshold, labels=None):
    quads, kept = list(map(_quad, polygons)), []
    corners = polygons.reshape(-1, 4, 2)
    low, high = corners.min(1), corners.max(1)
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        near = (low <= high[i]).all(1) & (high >= low[i]).all(1)
        rivals = [j for j in kept if near[j] and (labels is None or labels[i] == labels[j])]
        if not any(_iou(quads[i], quads[j]) > iou_threshold for j in rivals):
            kept.append(i)
    return np.array(kept, np.int64)


def _holds(points, quad):
    """By the angle that the boundary sweeps around the point."""
    if not (points and quad):
        return False
    (p,), swept = points, 0.0
    for a, b in _edges(quad):
        turn, along = _turn(p, a, b), (a[0] - p[0]) * (b[0] - p[0]) + (a[1] - p[1]) * (b[1] - p[1])
        if turn == 0 and along <= 0:
            return True
        swept += np.arctan2(float(turn), float(along))
    return abs(swept) > np.pi


def points_in_polygons(points, polygons):
    return _every_pair(_holds, map(_exact, points), polygons, bool)


def _giou(points, quad):
    hull = _hull(points) or points
    common = _common(hull, quad)
    union = _area(hull) + _area(quad) - common
    return common / union + union / _area(_hull(hull + quad)) - 1 if union else Decimal(-1)


def convex_giou(pointsets, polygons, slopes=True):
    gious, gradients, step = (
        np.full(len(pointsets), np.nan),
        np.full(pointsets.shape, np.nan),
        Decimal("1e-20"),
    )
    for row, (points, quad) in enumerate(zip(map(_exact, pointsets), map(_quad, polygons))):
        if not (points and quad):
            continue
        gious[row] = here = _giou(points, quad)
        for k, axis in np.ndindex(len(points) * slopes, 2):
            moved = (points[k][0] + step * (1 - axis), points[k][1] + step * axis)
            there = _giou([*points[:k], moved, *points[k + 1 :]], quad)
            gradients[row].flat[2 * k + axis] = (there - here) / step
    return gious, gradients


def convex_giou_backward(grad, pointsets, polygons):
    return [(grad * convex_giou(pointsets, polygons)[1].T).T]


def _rectangle_along(points, p, q):
    turn = np.exp(1j * (np.angle(q - p) % (np.pi / 2)))
    x, y = (points / turn).real, (points / turn).imag
    corners = np.add([x.max(), x.min(), x.min(), x.max()], 1j * np.repeat([y.min(), y.max()], 2))
    return np.ptp(x) * np.ptp(y), corners * turn


def min_area_polygons(pointsets):
    """Of the sides that tie, the documented order takes the first."""
    output = np.full((len(pointsets), 4, 2), np.nan)
    for row, given in enumerate(pointsets):
        if not (exact := _exact(given)):
            continue
        points = np.array([complex(*point) for point in exact])
        sides = itertools.combinations(sorted(exact), 2)
        if len(points) != 4:
            hull = _hull(exact) or sorted(exact)
            start = hull.index(min(hull))
            sides = _edges(hull[start:] + hull[:start])
        fits = [_rectangle_along(points, complex(*p), complex(*q)) for p, q in sides]
        least = min(area for area, _ in fits)
        corners = next(corners for area, corners in fits if area <= least * (1 + 1e-12))
        output[row] = np.transpose([corners.real, corners.imag])
    return output.reshape(-1, 8) if pointsets.ndim == 2 else output
