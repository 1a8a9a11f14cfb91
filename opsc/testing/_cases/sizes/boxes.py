"""Upright boxes, rotated boxes and polygons."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from opsc._core.checks import Array
from opsc.testing._cases import geometry
from opsc.testing._cases.case import Cases, Draw, case
from opsc.testing._cases.sizes.axes import long, sizes

Make: TypeAlias = Callable[..., Array]  # takes a Draw, a count and optionally a spread
_POOL = 11


def _solid(draw: Draw, count: int, spread: float = 2) -> Array:
    return geometry.solid(draw, geometry.rotated(draw, count, spread))


def _pooled(draw: Draw, make: Make, *shape: int) -> Array:
    """Few distinct shapes, which all overlap. The exact references remember each pair."""
    return draw.among(make(draw, _POOL, 0.4), *shape)


def _pointsets(draw: Draw, count: int, spread: float, points: int = 9) -> Array:
    """The last point is a corner of the hull."""
    sets = draw.normal(count, points, 2)
    sets[:, -1] = 4 + draw.uniform(0, 1, count, 2)
    return sets.reshape(count, -1)


def _pairwise(draw: Draw, make: Make) -> Cases:
    for n in sizes("boxes*", "other_boxes*", "boxes other_boxes"):
        yield case(n.name, _pooled(draw, make, n.boxes), _pooled(draw, make, n.other_boxes))


def _pairwise_or_aligned(draw: Draw, make: Make) -> Cases:
    yield from _pairwise(draw, make)
    n = long("pairs*")
    yield case(n.name, *[_pooled(draw, make, n.pairs) for _ in range(2)], aligned=True)


bbox_overlaps = partial(_pairwise_or_aligned, make=geometry.upright)
box_iou_rotated = partial(_pairwise_or_aligned, make=geometry.rotated)
box_iou_quadri = partial(_pairwise_or_aligned, make=geometry.quadrilaterals)
boxes_iou3d = boxes_overlap_bev = partial(_pairwise, make=_solid)


def _pairs(draw: Draw, make: Make) -> Cases:
    pools = make(draw, _POOL, 0.4), make(draw, _POOL, 0.4)
    for n in sizes("batches", "pairs*"):
        chosen = draw.indices(_POOL, n.batches, n.pairs)
        yield case(n.name, pools[0][chosen], pools[1][chosen])


diff_iou_rotated_2d = rotated_iou_loss = partial(_pairs, make=geometry.rotated)
diff_iou_rotated_3d = partial(_pairs, make=_solid)


def _suppression(draw: Draw, make: Make, spread: float) -> Cases:
    """The first box stands apart. The last is the same, and suppresses it but for their labels."""
    for n in sizes("boxes*"):
        boxes, scores = make(draw, n.boxes, spread), draw.permutation(n.boxes) / 512 + 0.25
        boxes[[0, -1]], scores[[0, -1]] = make(draw, 1, 10 * spread), (0.875, 1)
        yield case(n.name, boxes, scores, 0.3)
    labels = draw.integers(0, 3, n.boxes)
    labels[[0, -1]] = 0, 2
    yield case(f"{n.name} with labels", boxes, scores, 0.3, labels=labels)


nms = nms_match = soft_nms = partial(_suppression, make=geometry.upright, spread=48)
nms_rotated = partial(_suppression, make=geometry.rotated, spread=16)
nms3d = nms3d_normal = partial(_suppression, make=_solid, spread=16)
nms_quadri = partial(_suppression, make=geometry.quadrilaterals, spread=16)


def boxes_to_corners(draw: Draw) -> Cases:
    for n in sizes("batches", "boxes*"):
        yield case(n.name, geometry.rotated(draw, n.batches * n.boxes).reshape(n.batches, -1, 5))


def corners_to_boxes(draw: Draw) -> Cases:
    for n in sizes("boxes*"):
        yield case(n.name, geometry.exact_rectangles(draw, n.boxes))


def sort_vertices(draw: Draw) -> Cases:
    for n in sizes("batches", "pairs*"):
        shape = n.batches, n.pairs, 24
        mask = np.argsort(draw.normal(*shape)) < draw.integers(3, 9, *shape[:2], 1)
        yield case(n.name, draw.normal(*shape, 2), mask, mask.sum(2))


def points_in_polygons(draw: Draw) -> Cases:
    for n in sizes("points*", "polygons*"):
        points, polygons = draw.normal(n.points, 2), geometry.quadrilaterals(draw, n.polygons, 1)
        points[-1], polygons[-1] = [2.5, 1.5], [2, 1, 3, 1, 3, 2, 2, 2]
        yield case(n.name, points, polygons)


def convex_iou(draw: Draw) -> Cases:
    for n in sizes("sets*", "polygons*", "points"):
        sets = _pooled(draw, partial(_pointsets, points=max(n.points, 5)), n.sets)
        yield case(n.name, sets, _pooled(draw, geometry.quadrilaterals, n.polygons))


def convex_giou(draw: Draw) -> Cases:
    for n in sizes("pairs*", "points"):
        sets = _pointsets(draw, _POOL, 0, max(n.points, 5))
        chosen = draw.indices(_POOL, n.pairs)
        yield case(n.name, sets[chosen], geometry.quadrilaterals(draw, _POOL, 0.4)[chosen])


def min_area_polygons(draw: Draw) -> Cases:
    """Points inside a quadrilateral, whose corners come last."""
    for n in sizes("sets*", "points"):
        outer = geometry.exact_rectangles(draw, n.sets)
        shares = draw.uniform(0.1, 1, n.sets, max(n.points - 4, 5), 4)
        inner = shares / shares.sum(2, keepdims=True) @ outer
        outer[:, -1] += (outer[:, -1] - outer.mean(1)) * [0.25, 0.125]
        yield case(n.name, np.hstack([inner, outer]).reshape(n.sets, -1))
