"""Upright boxes, in clusters around the objects of an 800x1216 image."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import peers
import scenes
from harness import Rival, Run, Workload, assert_close, backward_of, yardstick
from scenes import Lidar

import opsc


def _numpy_peer(name: str, path: str, *arguments: Any) -> Rival:
    def prepare() -> Run:
        module, function = path.split(".")
        return partial(getattr(importlib.import_module(module), function), *arguments)

    return Rival(name, prepare, _nearly_the_same_boxes)


def _nearly_the_same_boxes(ours: Any, theirs: Any) -> None:
    """An IoU within float32's rounding of the threshold can go either way."""
    assert len(np.setxor1d(ours, theirs)) <= 1e-3 * len(ours)


def upright_nms(lidar: Lidar) -> Iterator[Workload]:
    for count, objects, threshold in [
        (10_000, 500, 0.5),
        (10_000, 50, 0.7),
        (2000, 100, 0.7),
        (1000, 20, 0.5),
        (300, 10, 0.5),
    ]:
        arrays = scenes.proposals(count, objects), scenes.distinct_scores(count)
        run = partial(opsc.nms, *arrays, threshold)
        wide, same = [array.astype(np.float64) for array in arrays], _nearly_the_same_boxes
        rivals = [
            _numpy_peer("lsnms", "lsnms.nms", wide[0] + 1000, wide[1], threshold),
            _numpy_peer("powerboxes", "powerboxes.nms", *wide, threshold, 0),
            _numpy_peer("powerboxes, R-tree", "powerboxes.rtree_nms", *wide, threshold, 0),
            peers.torchvision(
                lambda ops, *a, t=threshold: ops.nms(*a, t),
                *arrays,
                check=same,
            ),
            peers.mmcv(lambda ops, *a, t=threshold: ops.nms(*a, t)[1], *arrays, check=same),
            peers.openvino(
                lambda ops, *nodes, n=count, t=threshold: ops.non_max_suppression(
                    *nodes, np.int64(n), np.float32(t), np.float32(0)
                ),
                arrays[0][None],
                arrays[1][None, None],
                check=lambda ours, theirs: _nearly_the_same_boxes(ours, theirs[:, 2]),
            ),
        ]
        yield Workload(f"{count:,} boxes at {threshold}, {len(run()):,} kept", run, rivals)

    arrays = scenes.proposals(10_000, 500), scenes.distinct_scores(10_000)
    labels = np.random.default_rng(0).integers(0, 80, 10_000)
    rivals = [
        peers.torchvision(lambda ops, *a: ops.batched_nms(*a, 0.5), *arrays, labels, check=same),
        peers.mmcv(
            lambda ops, *a: ops.batched_nms(*a, {"iou_threshold": 0.5})[1],
            *arrays,
            labels,
            check=same,
        ),
    ]
    yield Workload("10,000 boxes with 80 labels", partial(opsc.nms, *arrays, 0.5, labels), rivals)
    groups = peers.mmcv(
        lambda ops, dets: ops.nms_match(dets, 0.5),
        np.column_stack(arrays),
        check=lambda ours, theirs: same(np.unique(ours), [int(group[0]) for group in theirs]),
    )
    yield Workload("nms_match, 10,000 boxes", partial(opsc.nms_match, *arrays, 0.5), [groups])


def soft_nms(lidar: Lidar) -> Iterator[Workload]:
    arrays = scenes.proposals(10_000, 500), scenes.distinct_scores(10_000)
    for method in ("linear", "gaussian", "naive"):
        mmcv = peers.mmcv(
            lambda ops, *a, method=method: ops.soft_nms(*a, method=method)[0],
            *arrays,
            check=lambda ours, theirs: assert_close(ours[1][:500], theirs[:500, 4]),
        )
        yield Workload(
            f"10,000 boxes, {method}", partial(opsc.soft_nms, *arrays, method=method), [mmcv]
        )


def bbox_overlaps(lidar: Lidar) -> Iterator[Workload]:
    sets = scenes.proposals(20, 20), scenes.proposals(200_000, 20_000)
    rivals = [
        peers.mmcv(lambda ops, *sets: ops.bbox_overlaps(*sets), *sets),
        peers.torchvision(lambda ops, *sets: ops.box_iou(*sets), *sets),
    ]
    yield Workload("20 labels by 200,000 anchors", partial(opsc.bbox_overlaps, *sets), rivals)
    sets = np.split(scenes.proposals(3500, 150), [500])
    forward = yardstick("forward", partial(opsc.bbox_overlaps, *sets))
    yield Workload("500 by 3,000, backward", backward_of(opsc.bbox_overlaps, *sets), [forward])


GROUPS = [upright_nms, soft_nms, bbox_overlaps]
