"""Cases for upright boxes, rotated boxes and polygons."""

from typing import Any

import numpy as np

from opsc._core.checks import Array
from opsc.testing import _references
from opsc.testing._cases.case import Cases, Draw, case, emptied, kinked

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


def _upright(draw: Draw, count: int) -> Array:
    low = draw.uniform(0, 8, count, 2)
    return np.hstack([low, low + draw.uniform(3, 9, count, 2)])


def _rotated(draw: Draw, count: int) -> Array:
    return draw.uniform([-2, -2, 1, 1, -4], [2, 2, 6, 3, 4], count, 5)


def _awkward_pairs() -> tuple[Array, Array]:
    """Also a turned box with itself, and with one that has slid along its edges."""
    first = [*[_SQUARE] * len(_AWKWARD), [1, 2, 4, 2, 0.75], [0, 0, 4, 2, 0.75]]
    second = [*_AWKWARD, [1, 2, 4, 2, 0.75], [np.cos(0.75), np.sin(0.75), 4, 2, 0.75]]
    return np.array(first), np.array(second)


def _solid(draw: Draw, boxes: Array) -> Array:
    z, depth = draw.uniform(-0.5, 0.5, len(boxes)), draw.uniform(1, 3, len(boxes))
    return np.column_stack([boxes[:, :2], z, boxes[:, 2:4], depth, boxes[:, 4]])


def _flat(boxes: Array) -> Array:
    return np.insert(boxes, [2, 4], [0, 2], axis=1)


def _corners(boxes: Any) -> Array:
    return _references.boxes_to_corners(np.asarray(boxes, np.float64)).reshape(-1, 8)


def bbox_overlaps(draw: Draw) -> Cases:
    first, second = _upright(draw, 4), _upright(draw, 6)
    yield (usual := case("usual", first, second))
    yield case("iof", first, second, mode="iof")
    yield case("aligned, with an offset", first, second[:4], aligned=True, offset=1)
    others = [[0.0, 0, 2, 2], [2, 0, 4, 2], [3, 3, 4, 4], [1, 1, 1, 1], [2, 2, 0, 0]]
    yield kinked("shared edges and no area", others, others)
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


def nms(draw: Draw) -> Cases:
    boxes = _upright(draw, 24)
    yield from _suppression(draw, boxes, [[0.0, 0, 2, 2], [0, 0, 2, 1], [2, 0, 4, 2]], 0.3)
    yield case("an offset", [[0.0, 0, 2, 2], [2, 0, 4, 2]], [1.0, 0.5], 0.125, offset=1)


nms_match = nms


def soft_nms(draw: Draw) -> Cases:
    yield from nms(draw)
    boxes, scores = _upright(draw, 12), draw.uniform(0.1, 1, 12)
    yield case("gaussian", boxes, scores, sigma=0.25, min_score=0.05, method="gaussian")
    yield case("naive", boxes, scores, method="naive")


_HALVES = np.array([_SQUARE, [0, -0.5, 2, 1, 0], [2, 0, 2, 2, 0]])


def nms_rotated(draw: Draw) -> Cases:
    boxes = _rotated(draw, 16)
    yield from _suppression(draw, boxes, _HALVES, 0.2)
    yield case("counter-clockwise", boxes, draw.normal(16), 0.2, clockwise=False)


def nms3d(draw: Draw) -> Cases:
    yield from _suppression(draw, _solid(draw, _rotated(draw, 16)), _flat(_HALVES), 0.2)


nms3d_normal = nms3d


def nms_quadri(draw: Draw) -> Cases:
    yield from _suppression(draw, _corners(_rotated(draw, 16)), _corners(_HALVES), 0.2)


def diff_iou_rotated_2d(draw: Draw) -> Cases:
    yield (usual := case("usual", _rotated(draw, 8), _rotated(draw, 8)))
    yield case("a batch", *[_rotated(draw, 6).reshape(2, 3, 5) for _ in range(2)])
    yield kinked("shared and collinear edges", *_awkward_pairs())
    yield emptied(usual, 0, 1)


def diff_iou_rotated_3d(draw: Draw) -> Cases:
    pair = [_solid(draw, _rotated(draw, 8)) for _ in range(2)]
    yield (usual := case("usual", *pair))
    yield case("z at the bottom", *pair, z_origin="bottom")
    yield kinked("shared and collinear edges", *map(_flat, _awkward_pairs()))
    yield emptied(usual, 0, 1)


boxes_iou3d = diff_iou_rotated_3d


def rotated_iou_loss(draw: Draw) -> Cases:
    yield from diff_iou_rotated_2d(draw)
    for mode in ("log", "square", "giou", "diou"):
        yield case(mode, _rotated(draw, 4), _rotated(draw, 4), mode=mode)
    yield case("3D", *[_solid(draw, _rotated(draw, 4)) for _ in range(2)], mode="giou")


def _pairwise(first: Array, second: Array, awkward: Any) -> Cases:
    yield (usual := case("usual", first, second))
    yield case("iof", first, second, mode="iof")
    yield case("aligned", first, second[: len(first)], aligned=True)
    yield case("shared and collinear edges", *awkward)
    yield emptied(usual, 0)


def box_iou_rotated(draw: Draw) -> Cases:
    first, second = _rotated(draw, 4), _rotated(draw, 6)
    yield from _pairwise(first, second, _awkward_pairs())
    yield case("counter-clockwise", first, second, clockwise=False)


def box_iou_quadri(draw: Draw) -> Cases:
    first, second = (_corners(_rotated(draw, n)) + draw.uniform(-0.2, 0.2, n, 8) for n in (4, 6))
    yield from _pairwise(first, second, map(_corners, _awkward_pairs()))
    yield case("clockwise corners", first.reshape(4, 4, 2)[:, ::-1].reshape(4, 8), second)


def boxes_overlap_bev(draw: Draw) -> Cases:
    yield (usual := case("usual", _solid(draw, _rotated(draw, 4)), _solid(draw, _rotated(draw, 6))))
    yield case("shared and collinear edges", *map(_flat, _awkward_pairs()))
    yield emptied(usual, 0)


def boxes_to_corners(draw: Draw) -> Cases:
    yield (usual := case("usual", _rotated(draw, 5)))
    yield case("upright and without area", _AWKWARD)
    yield emptied(usual, 0)


def corners_to_boxes(draw: Draw) -> Cases:
    """Exact rectangles: around rounded ones, two fits would nearly tie."""
    along = np.array([3 + 4j, 4 + 1j, -2 + 5j, -5 + 2j, 1 - 6j, -7 - 3j])[:, None]
    sides = np.array([3, 0.25, 2, 0.5, 1.5, 0.75])[:, None] * [0, 0, 1j, 1j] + [0, 1, 1, 0]
    points = along * sides + draw.whole(-9, 9, 6, 1)
    corners = np.stack([points.real, points.imag], -1)
    yield (usual := case("usual", corners))
    for convention in ("le135", "oc", "oc_negative"):
        yield case(convention, corners, convention=convention)
    yield emptied(usual, 0)


def sort_vertices(draw: Draw) -> Cases:
    vertices = draw.normal(2, 3, 24, 2)
    mask = np.argsort(draw.normal(2, 3, 24)) < draw.integers(0, 9, 2, 3, 1)
    yield (usual := case("usual", vertices, mask, mask.sum(2)))
    mask = np.arange(24).reshape(1, 1, 24) < 8
    yield case("repeated vertices", np.tile(vertices[:1, :1, :4], (6, 1)), mask, mask.sum(2))
    yield emptied(usual, 0, 1, 2)


def points_in_polygons(draw: Draw) -> Cases:
    yield (usual := case("usual", draw.uniform(-3, 3, 20, 2), _corners(_rotated(draw, 5))))
    yield case("points on edges and corners", draw.whole(-2, 3, 20, 2), _corners(_HALVES))
    yield emptied(usual, 0)


_GRID = np.array([[x, y] for x in (-1.0, 0, 1) for y in (-1, 0, 1)]).reshape(1, 18)


def convex_iou(draw: Draw) -> Cases:
    yield (usual := case("usual", 2 * draw.normal(4, 18), _corners(_rotated(draw, 5))))
    yield case("shared and collinear edges", _GRID, _corners(_AWKWARD))
    yield emptied(usual, 0)


def convex_giou(draw: Draw) -> Cases:
    polygons = _corners(_rotated(draw, 4))
    yield (usual := case("usual", 2 * draw.normal(4, 18), polygons))
    yield case("apart", draw.normal(4, 18) + 12, polygons)
    yield emptied(usual, 0, 1)


def min_area_polygons(draw: Draw) -> Cases:
    yield (usual := case("usual", draw.normal(5, 18)))
    yield case("collinear points", _GRID * np.tile([3, 1], 9))
    yield emptied(usual, 0)
