import numpy as np
from cases import Record, call
from draw import AWKWARD, random_boxes

from opsc.testing import _references as references


def _quads(random, count, spread=3.0, noise=1.0):
    """Convex, concave and crossing, or without noise rectangles."""
    corners = references.boxes_to_corners(random_boxes(random, count, spread=spread))
    return (corners + noise * random.standard_normal(corners.shape)).reshape(count, 8)


def _on_a_grid(draw, count, points=4):
    """Collinear edges, repeated corners and shapes without area are the rule there."""
    shape = (count, 2) if points is None else draw.one_of((count, 2 * points), (count, points, 2))
    return draw.spoiled(draw.random.integers(0, 5, shape) + 2.0**20, AWKWARD[:3])


def _pairs(random, rows, columns, noise=1.0, **options):
    sets = [_quads(random, count, noise=noise) for count in (rows, columns)]
    return call({"polygons1": sets[0], "polygons2": sets[1]}, **options)


def _any_pairs(draw):
    aligned, rows = draw.one_of(False, True), draw.size(9)
    sets = _on_a_grid(draw, rows), _on_a_grid(draw, rows if aligned else draw.size(9))
    return call(
        {"polygons1": sets[0], "polygons2": sets[1]},
        mode=draw.one_of("iou", "iof"),
        aligned=aligned,
    )


def _crowd(random, count, spread=6.0, labels=0):
    arrays = {"polygons": _quads(random, count, spread), "scores": random.random(count)}
    return call(
        arrays | ({"labels": random.integers(0, labels, count)} if labels else {}),
        iou_threshold=0.2,
    )


def _any_crowd(draw):
    count = draw.size(20)
    arrays = {
        "polygons": _on_a_grid(draw, count),
        "scores": draw.normal(count, values=[np.inf]).round(1),
        "labels": draw.random.integers(0, 2, count),
    }
    return call(arrays, iou_threshold=draw.one_of(0, 0.2137, 0.6137, 1))


def _sets(random, count, points, quads=None):
    arrays = {"pointsets": 2 * random.standard_normal((count, 2 * points))}
    return call(arrays | ({} if quads is None else {"polygons": _quads(random, quads)}))


def _any_sets(draw):
    count = draw.size(5)
    arrays, _ = _sets(draw.random, count, draw.int(3, 12), count)
    return call({key: draw.spoiled(array, AWKWARD[:3]) for key, array in arrays.items()})


def _any_rectangles(draw):
    count, points = draw.size(9), draw.int(0, 40)
    corners = _quads(draw.random, count, noise=0.05).reshape(count, 4, 2)
    inside = draw.random.dirichlet([1] * 4, (count, points)) @ corners
    return call({"pointsets": draw.spoiled(np.hstack([inside, corners]), AWKWARD[:3])})


def _points(random, count, quads):
    return call(
        {"points": 3 * random.standard_normal((count, 2)), "polygons": _quads(random, quads)}
    )


RECORDS = [
    Record(
        "box_iou_quadri",
        _any_pairs,
        lambda random, n: _pairs(random, n, n, aligned=True),
        samples=lambda random: [
            _pairs(random, 7, 13),
            _pairs(random, 2, 70, mode="iof"),
            _pairs(random, 21, 21, 0, aligned=True),
        ],
        errors=[({"aligned": True}, r"polygons2 must have shape \(4, 8\)")],
        lists=[{"polygons1": (8,)}, {"polygons2": (8,)}],
        uses_scratch=lambda options: not options.get("aligned"),
        mmcv=lambda ops, *sets, **options: ops.box_iou_quadri(*sets, **options),
    ),
    Record(
        "nms_quadri",
        _any_crowd,
        _crowd,
        samples=lambda random: [_crowd(random, 40, labels=2), _crowd(random, 400, 30)],
        errors=[({"scores": [1]}, "scores"), ({"iou_threshold": -1}, "iou_threshold")],
        static_shapes=False,
        uses_scratch=True,
        in_torch=lambda ops, dets, scores, labels=None, **options: ops.nms_quadri(
            dets, scores, labels=labels, **options
        )[1],
    ),
    Record(
        "points_in_polygons",
        lambda draw: call(
            {
                "points": _on_a_grid(draw, draw.size(20), None),
                "polygons": _on_a_grid(draw, draw.size(12)),
            }
        ),
        lambda random, n: _points(random, 3, n),
        samples=lambda random: [_points(random, 30, 11)],
        lists=[{"points": (2,)}, {"polygons": (8,)}],
        uses_scratch=True,
        in_torch=lambda ops, *tensors: ops.points_in_polygons(*tensors) == 1,
    ),
    Record(
        "convex_iou",
        lambda draw: call(
            {
                "pointsets": _on_a_grid(draw, draw.size(7), draw.int(1, 12)),
                "polygons": _on_a_grid(draw, draw.size(7)),
            }
        ),
        lambda random, n: _sets(random, 2, n, 3),
        samples=lambda random: [_sets(random, 7, 9, 5), _sets(random, 3, 50, 2)],
        errors=[({"pointsets": np.ones((7, 9))}, "pointsets must have shape")],
        lists=[{"pointsets": (18,)}, {"polygons": (8,)}],
        uses_scratch=True,
    ),
    Record(
        "convex_giou",
        _any_sets,
        lambda random, n: _sets(random, 1, n + 2, 1),
        samples=lambda random: [_sets(random, 9, 9, 9)],
        errors=[({"polygons": np.ones((2, 8))}, r"polygons must have shape \(4, 8\)")],
        gradients=["pointsets"],
        uses_scratch=True,
    ),
    Record(
        "min_area_polygons",
        _any_rectangles,
        lambda random, n: call({"pointsets": np.tile(_quads(random, n, noise=0.05), 2)}),
        lists=[{"pointsets": (18,)}],
        uses_scratch=True,
    ),
]
