from functools import partial

import numpy as np
from cases import Record, call
from draw import AWKWARD, AWKWARD_FIELDS, DENORMAL, random_boxes, random_vertices

import opsc

LOSSES = "linear", "log", "square", "giou", "diou"
CONVENTIONS = "le90", "le135", "oc", "oc_negative"
PAIR, LOSS_PAIR, SETS = ("box1", "box2"), ("pred", "target"), ("boxes1", "boxes2")


def _two(names, random, first, second, fields=5, spread=3.0, **options):
    boxes = [random_boxes(random, shape, fields, spread) for shape in (first, second)]
    return call(dict(zip(names, boxes)), **options)


def _any_pairs(names, draw, fields, **options):
    rows, columns = draw.size(2), draw.size(3)
    # A side of 0 is a kink, and a denormal one has a slope that overflows.
    values = [np.nan, np.inf, -1.5]
    first = draw.boxes((rows, draw.one_of(1, columns)), fields, values)
    first[..., -1] *= draw.one_of(1, 2.0**18, 2.0**60)
    if fields == 7:
        options["z_origin"] = draw.one_of("center", "bottom")
    return call(dict(zip(names, [first, draw.boxes(columns, fields, values)])), **options)


def _pairs_tail(names, fields, random, n, **options):
    """The slow reference sees only five distinct pairs."""
    arrays, _ = _two(names, np.random.default_rng(0), 5, 5, fields, 1)
    return call({key: np.resize(boxes, (n, fields)) for key, boxes in arrays.items()}, **options)


def _loss_samples(random):
    for mode in LOSSES:
        yield _two(LOSS_PAIR, random, 13, 13, 7, mode=mode)
    for mode in ("giou", "diou"):
        yield _two(LOSS_PAIR, random, 13, 13, 7, mode=mode, z_origin="bottom")


def _any_sets(draw, fields, **options):
    arrays = {key: draw.boxes(draw.size(12), fields, AWKWARD_FIELDS[:-1]) for key in SETS}
    arrays["boxes1"][:, -1] *= draw.one_of(1, 2.0**60)
    return call(arrays, **options)


def _huge_matrix(random):
    boxes = np.float32(np.outer(np.arange(46500), [3, 0, 0, 0, 0]) + np.array([0, 0, 1, 1, 0]))
    output = opsc.box_iou_rotated(boxes, boxes)
    return output, output.diagonal(), np.ones(46500)


def _torchvision_iou(ops, boxes1, boxes2, **options):
    """Its angles are in degrees, and turn the other way. It has none of the options."""
    scale = boxes1.new_tensor([1, 1, 1, 1, -180 / np.pi])
    is_plain = options == {"mode": "iou", "aligned": False, "clockwise": True}
    return ops.box_iou(boxes1 * scale, boxes2 * scale, fmt="cxcywhr") if is_plain else None


def _torchvision_corners(ops, boxes):
    turned = boxes.detach() * boxes.new_tensor([1, 1, 1, 1, -180 / np.pi])
    corners = ops.box_convert(turned.flatten(0, -2), "cxcywhr", "xyxyxyxy")
    return corners.reshape(*boxes.shape[:-1], 4, 2).roll(2, -2)


def _crowd(random, count, fields, spread, labels=0):
    arrays = {"boxes": random_boxes(random, count, fields, spread), "scores": random.random(count)}
    return arrays | ({"labels": random.integers(0, labels, count)} if labels else {})


def _nms_samples(random):
    yield call(_crowd(random, 400, 5, 30), iou_threshold=0.1)
    tied = _crowd(random, 700, 5, 40, labels=2)
    yield call({**tied, "scores": tied["scores"].round(2)}, iou_threshold=0.3, clockwise=False)


def _any_nms(fields, draw):
    count = draw.size(30)
    arrays = {
        "boxes": draw.boxes(count, fields),
        "scores": draw.normal(count, values=AWKWARD[1:]).round(1),
        "labels": draw.random.integers(0, draw.int(1, 4), count),
    }
    return call(arrays, iou_threshold=draw.one_of(1e-9, 0.1, 0.4, 1))


def _nms_record(name, fields, pick, **more):
    """`pick` takes the indices from what PyTorch's function returns."""
    return Record(
        name,
        partial(_any_nms, fields),
        lambda random, n: call(_crowd(random, n, fields, 8), iou_threshold=0.1),
        errors=[({"scores": [1]}, "scores"), ({"iou_threshold": -0.1}, "iou_threshold")],
        dtype_from=["boxes"],
        lists=[{"boxes": (fields,), "scores": ()}],
        static_shapes=False,
        uses_scratch=True,
        in_torch=lambda ops, boxes, scores, labels=None, **options: pick(
            getattr(ops, name)(boxes, scores, labels=labels, **options)
        ),
        **more,
    )


def _mmcv_nms(ops, boxes, scores, labels=None, **options):
    """Its CPU kernel ignores labels."""
    return ops.nms_rotated(boxes, scores, **options)[1] if labels is None else None


def _parallelograms(random, count, convention="le90"):
    """Two rectangles can tie for a general quadrilateral."""
    start, u, v = (1024 * random.standard_normal((3, count, 2))).round() / 256
    corners = np.stack([start, start + u, start + v, start + u + v], 1)
    return call({"corners": corners}, convention=convention)


def _any_vertices(draw):
    arrays = random_vertices(draw.random, draw.size(2), draw.size(5))
    draw.spoiled(arrays["vertices"], AWKWARD[:3])
    return call(arrays)


def _vertices_tail(random, n):
    arrays = random_vertices(random, 1, 1)
    arrays["mask"][...] = np.arange(24) < n
    return call({**arrays, "num_valid": arrays["mask"].sum(2)})


RECORDS = [
    Record(
        "diff_iou_rotated_2d",
        lambda draw: _any_pairs(PAIR, draw, 5),
        partial(_pairs_tail, PAIR, 5),
        samples=lambda random: [_two(PAIR, random, (3, 1), 5)],
        errors=[
            ({"box2": np.ones((8, 4))}, r"box2 must have shape \(\.\.\., 5\), got \(8, 4\)"),
            ({"box2": np.ones((7, 5))}, "must broadcast"),
        ],
        gradients=PAIR,
        lists=[dict.fromkeys(PAIR, (5,))],
        emptied=lambda arrays: PAIR[: 1 if arrays["box1"].ndim > arrays["box2"].ndim else 2],
        mmcv=lambda ops, box1, box2: (
            ops.box_iou_rotated(box1, box2, aligned=True) if box1.ndim == box2.ndim == 2 else None
        ),
    ),
    Record(
        "diff_iou_rotated_3d",
        lambda draw: _any_pairs(PAIR, draw, 7),
        partial(_pairs_tail, PAIR, 7),
        gradients=PAIR,
        lists=[dict.fromkeys(PAIR, (7,))],
    ),
    Record(
        "rotated_iou_loss",
        lambda draw: _any_pairs(LOSS_PAIR, draw, draw.one_of(5, 7), mode=draw.one_of(*LOSSES)),
        partial(_pairs_tail, LOSS_PAIR, 5, mode="giou"),
        samples=_loss_samples,
        errors=[({"target": np.ones((8, 7))}, "target must have shape")],
        gradients=LOSS_PAIR,
        lists=[dict.fromkeys(LOSS_PAIR, (5,))],
    ),
    Record(
        "box_iou_rotated",
        lambda draw: _any_sets(draw, 5, clockwise=draw.one_of(True, False)),
        lambda random, n: _two(SETS, random, 2, n),
        samples=lambda random: [
            _two(SETS, random, 21, 75, spread=8),
            _two(SETS, random, 21, 75, spread=8, mode="iof", clockwise=False),
            _two(SETS, random, 9, 9, mode="iof", aligned=True),
        ],
        errors=[({"boxes1": np.ones((8, 4))}, "boxes1"), ({"aligned": True}, "boxes2")],
        lists=[{name: (5,)} for name in SETS],
        uses_scratch=lambda options: not options.get("aligned"),
        huge=_huge_matrix,
        mmcv=lambda ops, *sets, **options: ops.box_iou_rotated(*sets, **options),
        torchvision=_torchvision_iou,
    ),
    Record(
        "boxes_iou3d",
        lambda draw: _any_sets(draw, 7, z_origin=draw.one_of("center", "bottom")),
        lambda random, n: _two(SETS, random, 2, n, 7),
        lists=[{name: (7,)} for name in SETS],
        uses_scratch=True,
    ),
    Record(
        "boxes_overlap_bev",
        lambda draw: _any_sets(draw, 7),
        lambda random, n: _two(SETS, random, n, 2, 7),
        lists=[{name: (7,)} for name in SETS],
        uses_scratch=True,
    ),
    _nms_record("nms_rotated", 5, lambda result: result[1], samples=_nms_samples, mmcv=_mmcv_nms),
    _nms_record("nms3d", 7, lambda keep: keep),
    _nms_record("nms3d_normal", 7, lambda keep: keep),
    Record(
        "boxes_to_corners",
        lambda draw: call({"boxes": draw.boxes(draw.size(5), 5, [DENORMAL, 0.0, -1.5])}),
        lambda random, n: call({"boxes": random_boxes(random, n)}),
        gradients=["boxes"],
        lists=[{"boxes": (5,)}],
        torchvision=_torchvision_corners,
    ),
    Record(
        "corners_to_boxes",
        lambda draw: _parallelograms(draw.random, draw.size(5), draw.one_of(*CONVENTIONS)),
        _parallelograms,
        samples=lambda random: [
            _parallelograms(random, 12, convention) for convention in CONVENTIONS
        ],
        lists=[{"corners": (4, 2)}],
    ),
    Record(
        "sort_vertices",
        _any_vertices,
        _vertices_tail,
        samples=lambda random: [call(random_vertices(random, 2, 30))],
        errors=[({"num_valid": np.full((2, 3), 25)}, "num_valid")],
    ),
]
