"""One pair of boxes, at 60 digits throughout. It checks the package's own reference."""

import functools
import math
from decimal import Decimal, getcontext

import mpmath

getcontext().prec = 60


@functools.lru_cache(maxsize=4096)
def _cos_sin(angle):
    with mpmath.workdps(400):  # enough to hold any double exactly
        angle = mpmath.mpf(str(angle))
        return +Decimal(str(mpmath.cos(angle))), +Decimal(str(mpmath.sin(angle)))


def _corners(x, y, w, h, angle):
    cos, sin = _cos_sin(angle)
    halves = [(w / 2, h / 2), (-w / 2, h / 2), (-w / 2, -h / 2), (w / 2, -h / 2)]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in halves]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1])


def _turn(a, b, c):
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def _area(polygon):
    return sum((_turn(polygon[0], a, b) for a, b in _edges(polygon)), Decimal(0)) / 2


def _clip(polygon, window):
    for a, b in _edges(window):
        kept = []
        for p, q in _edges(polygon):
            side_p, side_q = _turn(a, b, p), _turn(a, b, q)
            if side_p >= 0:
                kept.append(p)
            if side_p * side_q < 0:
                t = side_p / (side_p - side_q)
                kept.append((p[0] + t * (q[0] - p[0]), p[1] + t * (q[1] - p[1])))
        polygon = kept
    return polygon


def _hull(points):
    def chain(ordered):
        kept = []
        for point in ordered:
            while len(kept) > 1 and _turn(kept[-2], kept[-1], point) <= 0:
                kept.pop()
            kept.append(point)
        return kept[:-1]

    return chain(sorted(points)) + chain(sorted(points, reverse=True))


def exact_measure(box1, box2, kind, z_origin):
    """`kind` is "iou", "iof", "area" or a loss. Takes and returns Decimals."""
    solid = len(box1) == 7
    if not solid:
        box1, box2 = ([x, y, 0, w, h, 1, angle] for x, y, w, h, angle in (box1, box2))
    offset = [b - a for a, b in zip(box1[:3], box2[:3])]
    sides = [[max(Decimal(side), Decimal(0)) for side in box[3:6]] for box in (box1, box2)]
    if z_origin == "bottom":
        offset[2] += (sides[1][2] - sides[0][2]) / 2
    first, second = (
        _corners(0, 0, *sides[0][:2], box1[6]),
        _corners(*offset[:2], *sides[1][:2], box2[6]),
    )
    tops = sides[0][2] / 2, offset[2] + sides[1][2] / 2
    bottoms = -sides[0][2] / 2, offset[2] - sides[1][2] / 2
    sizes = [math.prod(box) for box in sides]

    common = Decimal(0)
    if min(sizes) > 0:
        common = _area(_clip(second, first)) * max(min(tops) - max(bottoms), 0)
    union = sum(sizes) - common
    iou = common / union if union else Decimal(0)
    if kind == "giou":
        hull = _area(_hull(first + second)) * (max(tops) - min(bottoms))
        return 1 - iou + (1 - union / hull if union else 1)
    if kind == "diou":
        spans = [max(axis) - min(axis) for axis in zip(*first, *second)]
        diagonal = sum(span**2 for span in spans) + solid * (max(tops) - min(bottoms)) ** 2
        return 1 - iou + (sum(part**2 for part in offset) / diagonal if diagonal else 0)
    if kind == "log":
        return -max(iou, Decimal("1e-6")).ln()
    iof = common / sizes[0] if common else common
    return {"iou": iou, "iof": iof, "area": common, "linear": 1 - iou, "square": 1 - iou**2}[kind]


def measure(box1, box2, kind="iou", z_origin="center"):
    if not all(map(math.isfinite, [*box1, *box2])):
        return math.nan
    boxes = ([Decimal(float(v)) for v in box] for box in (box1, box2))
    return float(exact_measure(*boxes, kind, z_origin))


def one_sided_slopes(box1, box2, kind="iou", step="1e-25", z_origin="center"):
    """(left, right) for each field of box1, then of box2."""
    return _one_sided_slopes(tuple(map(float, [*box1, *box2])), kind, Decimal(step), z_origin)


@functools.cache
def _one_sided_slopes(values, kind, step, z_origin):
    if not all(map(math.isfinite, values)):
        return [(math.nan, math.nan)] * len(values)
    fields, half = [Decimal(value) for value in values], len(values) // 2

    def moved(index, by):
        changed = [value + by if i == index else value for i, value in enumerate(fields)]
        return exact_measure(changed[:half], changed[half:], kind, z_origin)

    here = moved(0, 0)
    return [
        (float((here - moved(i, -step)) / step), float((moved(i, step) - here) / step))
        for i in range(len(fields))
    ]
