from functools import partial

import numpy as np
from cases import Record, call
from draw import AWKWARD

SETS = "boxes1", "boxes2"


def upright_boxes(random, count, spread=8.0):
    low = random.uniform(-spread, spread, (count, 2))
    return np.hstack([low, low + random.uniform(2, 9, (count, 2))])


def _any_boxes(draw, count):
    """On a grid, where equal overlaps and empty boxes are common."""
    low = draw.random.integers(-3, 4, (count, 2))
    boxes = np.hstack([low, low + draw.random.integers(-1, 6, (count, 2))])
    return draw.spoiled(boxes + draw.one_of(0.0, 0.5, 2.0**20), AWKWARD[:3])


def _sets(random, rows, columns, **options):
    return call({k: upright_boxes(random, n, 4) for k, n in zip(SETS, (rows, columns))}, **options)


def _any_sets(draw):
    aligned, rows = draw.one_of(False, True), draw.size(9)
    sets = _any_boxes(draw, rows), _any_boxes(draw, rows if aligned else draw.size(12))
    options = {"mode": draw.one_of("iou", "iof"), "offset": draw.int(0, 1)}
    return call(dict(zip(SETS, sets)), aligned=aligned, **options)


def _crowd(random, count, spread=8.0, labels=0, **options):
    arrays = {"boxes": upright_boxes(random, count, spread), "scores": random.random(count)}
    arrays |= {"labels": random.integers(0, labels, count)} if labels else {}
    return call(arrays, **{"iou_threshold": 0.3} | options)


def _crowds(random):
    return [_crowd(random, 400, 30), _crowd(random, 900, 25, 2, offset=1, iou_threshold=0.2)]


def _soft_crowds(random):
    yield _crowd(random, 300, 20, method="gaussian", sigma=0.3, min_score=0.05)
    yield _crowd(random, 80, labels=3, method="naive", offset=1)


def _any_crowd(draw, **options):
    count = draw.size(30)
    arrays = {
        "boxes": _any_boxes(draw, count),
        "scores": draw.normal(count, values=[np.inf, -np.inf, 0.0, -0.0]).round(1),
        "labels": draw.random.integers(0, draw.int(1, 3), count),
    }
    threshold = draw.one_of(0, 0.2, 0.25, 0.5, 1, 2)
    return call(arrays, iou_threshold=threshold, offset=draw.int(0, 1), **options)


def _any_soft_crowd(draw):
    return _any_crowd(
        draw, method=draw.one_of("naive", "linear", "gaussian"), min_score=draw.one_of(0, 0.3)
    )


def _in_mmcvs_form(name, ops, boxes, scores, labels=None, **options):
    """`ops` is opsc.torch or mmcv.ops."""
    if labels is None:
        dets, keep = getattr(ops, name)(boxes, scores, **options)
    else:
        dets, keep = ops.batched_nms(boxes, scores, labels, {"type": name, **options})
    return keep if name == "nms" else (keep, dets[:, 4])


def _nms_record(name, samples, generate, **more):
    return Record(
        name,
        generate,
        _crowd,
        samples=samples,
        errors=[
            ({"scores": [1]}, "scores"),
            ({"boxes": np.ones((1, 4)), "scores": [np.nan]}, "scores must not hold NaN"),
            ({"iou_threshold": -0.1}, "iou_threshold"),
            ({"offset": 2}, "offset"),
        ],
        lists=[{"boxes": (4,), "scores": ()}],
        uses_scratch=True,
        **more,
    )


def _mmcv_leaders(ops, boxes, scores, labels=None, *, iou_threshold, offset=0):
    if labels is not None or offset:
        return None
    leaders = scores.new_empty(len(scores)).long()
    for group in ops.nms_match(boxes.new_tensor(np.column_stack([boxes, scores])), iou_threshold):
        leaders[group] = group[0]
    return leaders


RECORDS = [
    Record(
        "bbox_overlaps",
        _any_sets,
        lambda random, n: _sets(random, 2, n),
        samples=lambda random: [
            _sets(random, 3, 530, mode="iof", offset=1),
        ],
        errors=[({"aligned": True}, r"boxes2 must have shape \(4, 4\)")],
        gradients=SETS,
        lists=[{name: (4,)} for name in SETS],
        mmcv=lambda ops, *sets, **options: ops.bbox_overlaps(*sets, **options),
        torchvision=lambda ops, *sets, mode, aligned, offset: (
            None if mode == "iof" or aligned or offset else ops.box_iou(*sets)
        ),
    ),
    _nms_record(
        "nms",
        _crowds,
        _any_crowd,
        static_shapes=False,
        in_torch=partial(_in_mmcvs_form, "nms"),
        # mmcv's labels collide at negative coordinates.
        mmcv=lambda ops, boxes, *rest, **options: _in_mmcvs_form(
            "nms", ops, boxes + 32, *rest, **options
        ),
        torchvision=lambda ops, boxes, scores, *labels, iou_threshold, offset=0: (
            None if labels or offset else ops.nms(boxes, scores, iou_threshold)
        ),
    ),
    _nms_record(
        "nms_match",
        _crowds,
        _any_crowd,
        mmcv=_mmcv_leaders,
        # mmcv's list of groups cannot be traced, and has a test of its own.
        in_torch=lambda ops, boxes, scores, labels=None, **options: ops._functions.DERIVED[
            "nms_match"
        ](boxes, scores, labels=labels, **options),
    ),
    _nms_record(
        "soft_nms",
        _soft_crowds,
        _any_soft_crowd,
        dtype_from=["scores"],
        static_shapes=False,
        in_torch=partial(_in_mmcvs_form, "soft_nms"),
        mmcv=partial(_in_mmcvs_form, "soft_nms"),
    ),
]
