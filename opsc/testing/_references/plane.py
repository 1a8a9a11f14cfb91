"""Polygons as lists of points, in decimals of 60 digits, so that no edge is too close to call."""

import decimal
import functools
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import ParamSpec, TypeAlias, TypeVar

Point: TypeAlias = tuple[Decimal, Decimal]
Polygon: TypeAlias = list[Point]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def precisely(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with decimal.localcontext(decimal.Context(prec=60)):
            return function(*args, **kwargs)

    return wrapped


def edges(polygon: Polygon) -> Iterator[tuple[Point, Point]]:
    return zip(polygon, polygon[1:] + polygon[:1])


def turn(a: Point, b: Point, c: Point) -> Decimal:
    """Twice the triangle's area, which is positive if c is left of the line from a to b."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def area(polygon: Polygon) -> Decimal:
    return sum((turn(polygon[0], a, b) for a, b in edges(polygon)), Decimal(0)) / 2


def inside(polygon: Polygon, window: Polygon) -> Polygon:
    """The part of a polygon that lies in a convex, counter-clockwise window."""
    for line in edges(window):
        sides = {point: turn(*line, point) for point in polygon}
        pieces, polygon = edges(polygon), []
        for p, q in pieces:
            polygon += [p] * (sides[p] >= 0)
            if sides[p] * sides[q] < 0:
                share = sides[p] / (sides[p] - sides[q])
                polygon.append((p[0] + share * (q[0] - p[0]), p[1] + share * (q[1] - p[1])))
    return polygon


def hull(points: Polygon) -> Polygon:
    """Counter-clockwise: the lower side from left to right, and then the upper side back."""
    corners: Polygon = []
    for backwards in (False, True):
        side: Polygon = []
        for point in sorted(points, reverse=backwards):
            while side[1:] and turn(side[-2], side[-1], point) <= 0:
                del side[-1]
            side.append(point)
        corners += side[:-1]
    return corners
