"""Overlaps and suppression of quadrilaterals, and the points inside them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged
from opsc._core.call import Call
from opsc._core.checks import Array, Real, Shape, check_shape, choice, flag
from opsc._core.description import Float, Operator, OutputShape, Typed, Unknown, Verbatim
from opsc._core.registry import described_by
from opsc._ops.boxes.suppression import check_detections, parse_threshold, suppress
from opsc._ops.polygons.shapes import check_quads


@dataclass(eq=False, repr=False)
class BoxIouQuadri(Operator):
    over_first: bool
    aligned: bool

    name = "box_iou_quadri"
    inputs = {"polygons1": Float(row=(8,)), "polygons2": Float(row=(8,))}

    @classmethod
    def parse(cls, mode: str, aligned: bool) -> BoxIouQuadri:
        return cls(choice("mode", mode, {"iou": False, "iof": True}), flag("aligned", aligned))

    def shapes(self, first: Shape, second: Shape) -> list[Shape]:
        check_quads("polygons1", first)
        check_quads("polygons2", second, first[0] if self.aligned else None)
        return [first[:1] if self.aligned else (first[0], second[0])]

    def forward(self, call: Call, first: Array, second: Array) -> Array:
        output, kernel = (
            call.empty(),
            _opsc.aligned_quadri_iou if self.aligned else _opsc.quadri_iou,
        )
        kernel(merged(first, 1), merged(second, 1), self.over_first, output)
        return output


@dataclass(eq=False, repr=False)
class NmsQuadri(Operator):
    threshold: float

    name = "nms_quadri"
    inputs = {"polygons": Float(row=(8,)), "scores": Verbatim(), "labels": Verbatim(optional=True)}
    outputs = {"keep": Typed(dtype=np.int64)}
    static_shapes = False

    @classmethod
    def parse(cls, iou_threshold: Real) -> NmsQuadri:
        return cls(min(parse_threshold(iou_threshold), 1.0))

    def shapes(self, polygons: Shape, scores: Shape, labels: Shape | None) -> list[OutputShape]:
        check_quads("polygons", polygons)
        check_detections((polygons[0], 8), scores, labels, 8)
        return [(Unknown("kept"),)]

    def forward(self, call: Call, polygons: Array, scores: Array, labels: Array | None) -> Array:
        return suppress(merged(polygons, 1), scores, labels, self.threshold)


class PointsInPolygons(Operator):
    name = "points_in_polygons"
    inputs = {"points": Float(row=(2,)), "polygons": Float(row=(8,))}
    outputs = {"inside": Typed(dtype=np.bool_)}

    def shapes(self, points: Shape, polygons: Shape) -> list[Shape]:
        check_shape("points", points, "N", 2)
        check_quads("polygons", polygons)
        return [(points[0], polygons[0])]

    def forward(self, call: Call, points: Array, polygons: Array) -> Array:
        output = call.empty()
        _opsc.points_in_polygons(points, merged(polygons, 1), output)
        return output


@described_by(BoxIouQuadri)
def box_iou_quadri(
    polygons1: ArrayLike,
    polygons2: ArrayLike,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
) -> Array:
    """Return the IoU of every pair of quadrilaterals from two sets.

    They may wind either way, be concave or repeat a corner. One that crosses itself counts as its
    convex hull. One without area gives 0, and one that is not finite NaN.

    Parameters
    ----------
    polygons1, polygons2 : array_like, shapes (N, 8) and (K, 8), or (N, 4, 2) and (K, 4, 2)
        ``(x, y)`` of each corner in turn.
    mode : {"iou", "iof"}
        "iof" divides the intersection by the first one's area, not by the union.
    aligned : bool
        Compare only row ``i`` with row ``i``. N must then equal K.

    Returns
    -------
    ndarray, shape (N, K), or (N,) if aligned

    Examples
    --------
    >>> opsc.box_iou_quadri([[0, 0, 2, 0, 2, 2, 0, 2]], [[0, 0, 2, 0, 1, 1, 0, 2]])
    array([[0.5]])
    """
    return Call(BoxIouQuadri.parse(mode, aligned), polygons1, polygons2).forward()


@described_by(NmsQuadri)
def nms_quadri(
    polygons: ArrayLike, scores: ArrayLike, iou_threshold: Real, labels: ArrayLike | None = None
) -> Array:
    """Keep each quadrilateral that no kept, better one overlaps too much.

    One that is not finite, or has no area, is kept and suppresses nothing.

    Parameters
    ----------
    polygons : array_like, shape (N, 8) or (N, 4, 2)
    scores : array_like, shape (N,)
    iou_threshold : float
    labels : array_like, shape (N,), optional

    Returns
    -------
    ndarray of int64, shape (K,)
        The kept indices, by falling score, with ties by lower index.

    Examples
    --------
    >>> opsc.nms_quadri([[0, 0, 2, 0, 2, 2, 0, 2], [0, 0, 2, 0, 1, 1, 0, 2]], [0.3, 0.9], 0.4)
    array([1])
    """
    return Call(NmsQuadri.parse(iou_threshold), polygons, scores, labels).forward()


@described_by(PointsInPolygons)
def points_in_polygons(points: ArrayLike, polygons: ArrayLike) -> Array:
    """Say which quadrilaterals hold each point. The boundary is inside.

    A point or a quadrilateral that is not finite gives False.

    Parameters
    ----------
    points : array_like, shape (N, 2)
        ``(x, y)``.
    polygons : array_like, shape (K, 8) or (K, 4, 2)

    Returns
    -------
    ndarray of bool, shape (N, K)

    Examples
    --------
    >>> opsc.points_in_polygons([[1, 1], [1, 1.5]], [[0, 0, 2, 0, 1, 1, 0, 2]]).tolist()
    [[True], [False]]
    """
    return Call(PointsInPolygons(), points, polygons).forward()
