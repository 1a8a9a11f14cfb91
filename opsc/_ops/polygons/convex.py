"""The convex hulls of sets of points: their overlaps, and their least rectangles."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged
from opsc._core.call import Call
from opsc._core.checks import Array, Shape
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator
from opsc._core.registry import described_by
from opsc._ops.polygons.shapes import check_quads, check_sets


class ConvexIou(Operator):
    name = "convex_iou"
    inputs = {"pointsets": Float(row=(18,)), "polygons": Float(row=(8,))}

    def shapes(self, sets: Shape, polygons: Shape) -> list[Shape]:
        check_sets("pointsets", sets)
        check_quads("polygons", polygons)
        return [(sets[0], polygons[0])]

    def forward(self, call: Call, sets: Array, polygons: Array) -> Array:
        output = call.empty()
        _opsc.convex_iou(merged(sets, 1), merged(polygons, 1), output)
        return output


class ConvexGiou(Operator):
    name = "convex_giou"
    inputs = {"pointsets": Float(grad=True, row=(18,)), "polygons": Float(row=(8,))}
    outputs = {"giou": Float(grad=True), "gradient": Float()}
    saved = {"slopes": Float()}

    def shapes(self, sets: Shape, polygons: Shape) -> list[Shape]:
        check_sets("pointsets", sets)
        check_quads("polygons", polygons, sets[0])
        return [sets[:1], sets, sets]

    def forward(self, call: Call, sets: Array, polygons: Array) -> tuple[Array, Array, Array]:
        giou, slopes = call.empty(), call.empty(1)
        _opsc.convex_giou(merged(sets, 1), merged(polygons, 1), giou, merged(slopes, 1))
        return giou, slopes, slopes.copy()  # the caller may change its own

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        with np.errstate(invalid="ignore", over="ignore"):
            return [grads[0][:, None] * merged(saved[0], 1), None]


class MinAreaPolygons(Operator):
    name = "min_area_polygons"
    inputs = {"pointsets": Float(row=(18,))}

    def shapes(self, sets: Shape) -> list[Shape]:
        check_sets("pointsets", sets)
        return [(sets[0], 8) if len(sets) == 2 else (sets[0], 4, 2)]

    def forward(self, call: Call, sets: Array) -> Array:
        output = call.empty()
        _opsc.fit_rectangles(merged(sets, 1), 0.0, 0.0, False, merged(output, 1))
        return output


@described_by(ConvexIou)
def convex_iou(pointsets: ArrayLike, polygons: ArrayLike) -> Array:
    """Return the IoU of the convex hull of each set of points with every quadrilateral.

    The rules are those of `box_iou_quadri`.

    Parameters
    ----------
    pointsets : array_like, shape (N, 2 * P) or (N, P, 2)
    polygons : array_like, shape (K, 8) or (K, 4, 2)

    Returns
    -------
    ndarray, shape (N, K)

    Examples
    --------
    >>> opsc.convex_iou([[[0, 0], [2, 0], [0, 2], [1, 0.5]]], [[0, 0, 2, 0, 2, 2, 0, 2]])
    array([[0.5]])
    """
    return Call(ConvexIou(), pointsets, polygons).forward()


@described_by(ConvexGiou)
def convex_giou(pointsets: ArrayLike, polygons: ArrayLike) -> tuple[Array, Array]:
    """Return the GIoU of each set's convex hull with its own quadrilateral, and its gradient.

    The enclosure is the convex hull of both. Two shapes without area give -1 and gradient 0.

    Parameters
    ----------
    pointsets : array_like, shape (N, 2 * P) or (N, P, 2)
    polygons : array_like, shape (N, 8) or (N, 4, 2)

    Returns
    -------
    giou : ndarray, shape (N,)
    gradient : ndarray, shaped as `pointsets`
        It is 0 for a point that is no corner of the hull.

    Examples
    --------
    >>> shapes = [[[0, 0], [2, 0], [0, 1]]], [[-1, -1, 3, -1, 3, 3, -1, 3]]
    >>> opsc.convex_giou(*shapes)[0], opsc.convex_giou_backward(32.0, *shapes).round(6)[0, 0]
    (array([0.0625]), array([-1., -2.]))
    """
    return Call(ConvexGiou(), pointsets, polygons).forward()


@described_by(MinAreaPolygons)
def min_area_polygons(pointsets: ArrayLike) -> Array:
    """Return the corners of the rectangle of least area around each set of points.

    It is the rectangle of `corners_to_boxes`, and does not depend on the order of the points.

    Parameters
    ----------
    pointsets : array_like, shape (N, 2 * P) or (N, P, 2)

    Returns
    -------
    ndarray, shape (N, 8), or (N, 4, 2) for the second form
        In the rectangle's own frame, turned by less than a right angle: (high x, low y),
        (low x, low y), (low x, high y) and (high x, high y).

    Examples
    --------
    >>> opsc.min_area_polygons([[0, 0, 4, 0, 4, 2, 0, 2, 1, 1]])
    array([[4., 0., 0., 0., 0., 2., 4., 2.]])
    """
    return Call(MinAreaPolygons(), pointsets).forward()
