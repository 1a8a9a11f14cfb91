"""Cases for upright boxes, rotated boxes and polygons."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opsc._core.checks import Array
from opsc.testing._cases.case import (
    Case,
    Cases,
    Draw,
    case,
    distant,
    emptied,
    giving_places,
    kinked,
)
from opsc.testing._cases.geometry import (
    corners,
    exact_rectangles,
    far,
    quadrilaterals,
    rotated,
    solid,
    upright,
)

_SQUARE = [0.0, 0, 2, 2, 0]
# Against that square: itself, a shared edge, collinear edges, a shared corner, inside it, flush
# inside it, far away, and without area.
_AWKWARD = [
    _SQUARE,
    [2, 0, 2, 2, 0],
    [1, 0, 2, 2, 0],
    [2, 2, 2, 2, 0],
    [0, 0, 1, 0.5, 0.5],
    [0.5, 0, 1, 2, 0],
    [9, 9, 2, 2, 1],
    [0, 0, 0, 2, 0],
]


def _awkward_pairs() -> tuple[Array, Array]:
    """Also a turned box with itself, and with one that has slid along its edges."""
    first = [*[_SQUARE] * len(_AWKWARD), [1, 2, 4, 2, 0.75], [0, 0, 4, 2, 0.75]]
    second = [*_AWKWARD, [1, 2, 4, 2, 0.75], [np.cos(0.75), np.sin(0.75), 4, 2, 0.75]]
    return np.array(first), np.array(second)


def _flat(boxes: Array) -> Array:
    return np.insert(boxes, [2, 4], [0, 2], axis=1)


def bbox_overlaps(draw: Draw) -> Cases:
    first, second = upright(draw, 4), upright(draw, 6)
    yield (usual := case("usual", first, second))
    yield case("iof", first, second, mode="iof")
    yield case("aligned, with an offset", first, second[:4], aligned=True, offset=1)
    others = [[0.0, 0, 2, 2], [2, 0, 4, 2], [3, 3, 4, 4], [1, 1, 1, 1], [2, 2, 0, 0]]
    yield kinked("shared edges and no area", others, others)
    yield distant(far(first, "xyxy"), far(second, "xyxy"))
    yield emptied(usual, 0)


def _suppression(draw: Draw, boxes: Array, halves: Any, threshold: float) -> Cases:
    """`halves` is a box, its half, and one that shares an edge with it."""
    scores = draw.uniform(0.1, 1, len(boxes))
    yield (usual := case("usual", boxes, scores, threshold))
    yield case("IoU equal to the threshold", halves, [0.75, 0.5, 0.25], 0.5)
    yield case("tied scores", boxes, draw.whole(1, 4, len(boxes)) / 4, threshold)
    yield case("identical boxes", np.repeat(boxes[:2], 3, 0), [0.5] * 6, threshold)
    a, b, c = np.asarray(halves, np.float64)
    yield case("a suppressed box suppresses nothing", [a, (a + c) / 2, c, b], [4.0, 3, 2, 1], 0.25)
    yield case("labels", boxes, scores, threshold, labels=draw.integers(0, 3, len(boxes)))
    yield emptied(usual, 0, 1)


def _close_calls(draw: Draw, kind: Callable[[Array], Array], turned: bool = True) -> Case:
    """Pairs whose IoU would be a half, but for rounding. `kind` converts rotated boxes."""
    boxes = rotated(draw, 12, 0.5) + np.outer(np.arange(12), [12, 0, 0, 0, 0])
    boxes[:, 4] *= turned
    slid = boxes.copy()
    slid[:, :2] += boxes[:, 2:3] / 3 * np.column_stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])])
    return distant(kind(far(np.vstack([boxes, slid]), "xy")), draw.uniform(0.1, 1, 24), 0.5)


def nms(draw: Draw) -> Cases:
    boxes = upright(draw, 24)
    yield from _suppression(draw, boxes, [[0.0, 0, 2, 2], [0, 0, 2, 1], [2, 0, 4, 2]], 0.3)
    yield case("an offset", [[0.0, 0, 2, 2], [2, 0, 4, 2]], [1.0, 0.5], 0.125, offset=1)
    yield _close_calls(draw, lambda level: corners(level)[:, [4, 5, 0, 1]], turned=False)


nms_match = nms


def soft_nms(draw: Draw) -> Cases:
    yield from nms(draw)
    boxes, scores = upright(draw, 12), draw.uniform(0.1, 1, 12)
    yield case("gaussian", boxes, scores, sigma=0.25, min_score=0.05, method="gaussian")
    yield case("naive", boxes, scores, method="naive")


_HALVES = np.array([_SQUARE, [0, -0.5, 2, 1, 0], [2, 0, 2, 2, 0]])


def nms_rotated(draw: Draw) -> Cases:
    boxes = rotated(draw, 16)
    yield from _suppression(draw, boxes, _HALVES, 0.2)
    yield case("counter-clockwise", boxes, draw.normal(16), 0.2, clockwise=False)
    yield _close_calls(draw, np.asarray)


def nms3d(draw: Draw, turned: bool = True) -> Cases:
    yield from _suppression(draw, solid(draw, rotated(draw, 16)), _flat(_HALVES), 0.2)
    yield _close_calls(draw, _flat, turned)


nms3d_normal = partial(nms3d, turned=False)


def nms_quadri(draw: Draw) -> Cases:
    yield from _suppression(draw, corners(rotated(draw, 16)), corners(_HALVES), 0.2)
    yield _close_calls(draw, corners)


def diff_iou_rotated_2d(draw: Draw) -> Cases:
    yield (usual := case("usual", rotated(draw, 8), rotated(draw, 8)))
    yield case("a batch", *[rotated(draw, 6).reshape(2, 3, 5) for _ in range(2)])
    yield kinked("shared and collinear edges", *_awkward_pairs())
    yield distant(*[far(boxes, "xy") for boxes in usual.args])
    yield emptied(usual, 0, 1)


def diff_iou_rotated_3d(draw: Draw) -> Cases:
    pair = [solid(draw, rotated(draw, 8)) for _ in range(2)]
    yield (usual := case("usual", *pair))
    yield case("z at the bottom", *pair, z_origin="bottom")
    yield kinked("shared and collinear edges", *map(_flat, _awkward_pairs()))
    yield distant(*[far(boxes, "xyz") for boxes in pair])
    yield emptied(usual, 0, 1)


boxes_iou3d = diff_iou_rotated_3d


def rotated_iou_loss(draw: Draw) -> Cases:
    yield from diff_iou_rotated_2d(draw)
    for mode in ("log", "square", "giou", "diou"):
        yield case(mode, rotated(draw, 4), rotated(draw, 4), mode=mode)
    yield case("3D", *[solid(draw, rotated(draw, 4)) for _ in range(2)], mode="giou")


def _pairwise(first: Array, second: Array, awkward: Any) -> Cases:
    yield (usual := case("usual", first, second))
    yield case("iof", first, second, mode="iof")
    yield case("aligned", first, second[: len(first)], aligned=True)
    yield case("shared and collinear edges", *awkward)
    yield emptied(usual, 0)


def box_iou_rotated(draw: Draw) -> Cases:
    first, second = rotated(draw, 4), rotated(draw, 6)
    yield from _pairwise(first, second, _awkward_pairs())
    yield case("counter-clockwise", first, second, clockwise=False)
    yield distant(far(first, "xy"), far(second, "xy"))


def box_iou_quadri(draw: Draw) -> Cases:
    first, second = quadrilaterals(draw, 4), quadrilaterals(draw, 6)
    yield from _pairwise(first, second, map(corners, _awkward_pairs()))
    yield case("clockwise corners", first.reshape(4, 4, 2)[:, ::-1].reshape(4, 8), second)
    yield distant(far(first, "xy" * 4), far(second, "xy" * 4))


def boxes_overlap_bev(draw: Draw) -> Cases:
    yield (usual := case("usual", solid(draw, rotated(draw, 4)), solid(draw, rotated(draw, 6))))
    yield case("shared and collinear edges", *map(_flat, _awkward_pairs()))
    yield distant(*[far(boxes, "xyz") for boxes in usual.args])
    yield emptied(usual, 0)


def boxes_to_corners(draw: Draw) -> Cases:
    yield (usual := case("usual", rotated(draw, 5)))
    yield case("upright and without area", _AWKWARD)
    yield giving_places(distant(far(usual.args[0], "xy")))
    yield emptied(usual, 0)


def corners_to_boxes(draw: Draw) -> Cases:
    rectangles = exact_rectangles(draw, 12)
    yield (usual := case("usual", rectangles))
    for convention in ("le135", "oc", "oc_negative"):
        yield case(convention, rectangles, convention=convention)
    yield giving_places(distant(far(rectangles, "xy")))
    yield emptied(usual, 0)


def sort_vertices(draw: Draw) -> Cases:
    vertices = draw.normal(2, 3, 24, 2)
    mask = np.argsort(draw.normal(2, 3, 24)) < draw.integers(0, 9, 2, 3, 1)
    yield (usual := case("usual", vertices, mask, mask.sum(2)))
    mask = np.arange(24).reshape(1, 1, 24) < 8
    yield case("repeated vertices", np.tile(vertices[:1, :1, :4], (6, 1)), mask, mask.sum(2))
    yield emptied(usual, 0, 1, 2)


def points_in_polygons(draw: Draw) -> Cases:
    yield (usual := case("usual", draw.uniform(-3, 3, 20, 2), corners(rotated(draw, 5))))
    yield case("points on edges and corners", draw.whole(-2, 3, 20, 2), corners(_HALVES))
    polygons = quadrilaterals(draw, 3)
    ends = polygons.reshape(3, 4, 2)
    beside = ends + draw.uniform(0.1, 0.9, 3, 3, 4, 1) * (np.roll(ends, 1, 1) - ends)
    yield distant(far(beside.reshape(-1, 2), "xy"), far(polygons, "xy" * 4))
    yield emptied(usual, 0)


_GRID = np.array([[x, y] for x in (-1.0, 0, 1) for y in (-1, 0, 1)]).reshape(1, 18)


def convex_iou(draw: Draw) -> Cases:
    yield (usual := case("usual", 2 * draw.normal(4, 18), corners(rotated(draw, 5))))
    yield case("shared and collinear edges", _GRID, corners(_AWKWARD))
    yield distant(far(usual.args[0], "xy" * 9), far(usual.args[1], "xy" * 4))
    yield emptied(usual, 0)


def convex_giou(draw: Draw) -> Cases:
    polygons = corners(rotated(draw, 4))
    yield (usual := case("usual", 2 * draw.normal(4, 18), polygons))
    yield case("apart", 2 * draw.normal(4, 18) + 12, polygons)
    yield distant(far(usual.args[0], "xy" * 9), far(polygons, "xy" * 4))
    yield emptied(usual, 0, 1)


def min_area_polygons(draw: Draw) -> Cases:
    yield (usual := case("usual", draw.normal(5, 18)))
    yield case("collinear points", _GRID * np.tile([3, 1], 9))
    yield giving_places(distant(far(usual.args[0], "xy" * 9)))
    yield emptied(usual, 0)
