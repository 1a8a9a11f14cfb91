"""Rotated boxes, on scenes like aerial images."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import peers.boxes
import scenes
from harness import Workload, backward_of, yardstick
from scenes import Lidar, normal

import opsc


def diff_iou_rotated(lidar: Lidar) -> Iterator[Workload]:
    for count in (100_000, 100):
        first = scenes.objects(count)
        pairs = first, scenes.jittered(first, count)
        forward = partial(opsc.diff_iou_rotated_2d, *pairs)
        mmcv = peers.mmcv(
            lambda ops, a, b: ops.box_iou_rotated(a, b, aligned=True),
            *pairs,
            check=peers.mostly_close,
        )
        yield Workload(f"{count:,} pairs", forward, [mmcv, peers.boxes.shapely_aligned(*pairs)])
        backward = backward_of(opsc.diff_iou_rotated_2d, *pairs)
        yield Workload(f"{count:,} pairs, backward", backward, [yardstick("forward", forward)])

    # These peers have no aligned form.
    cluster = scenes.jittered(first[:1], 632)
    rows, columns = cluster[:316], cluster[316:]
    rivals = [
        *peers.boxes.powerboxes_pairwise(rows, columns),
        peers.boxes.torchvision_pairwise(rows, columns),
    ]
    yield Workload(
        "316 by 316, all overlapping",
        partial(opsc.diff_iou_rotated_2d, rows[:, None], columns),
        rivals,
    )


def rotated_iou_loss(lidar: Lidar) -> Iterator[Workload]:
    flat, solid = scenes.objects(100_000), scenes.cars(100_000, 70)
    flat, solid = ((boxes, scenes.jittered(boxes, len(boxes))) for boxes in (flat, solid))
    plain = [yardstick("2D IoU", partial(opsc.diff_iou_rotated_2d, *flat))]
    yield Workload("100,000 pairs, 3D IoU", partial(opsc.diff_iou_rotated_3d, *solid), plain)
    for mode in ("giou", "diou"):
        forward = partial(opsc.rotated_iou_loss, *flat, mode)
        yield Workload(f"100,000 pairs, {mode}", forward, plain)
        backward = backward_of(opsc.rotated_iou_loss, *flat, mode)
        yield Workload(
            f"100,000 pairs, {mode}, backward", backward, [yardstick("forward", forward)]
        )


def box_iou_rotated(lidar: Lidar) -> Iterator[Workload]:
    sets = scenes.jittered(scenes.objects(536), 2000), scenes.objects(536)
    rivals = [
        peers.mmcv(
            lambda ops, *sets: ops.box_iou_rotated(*sets),
            *sets,
            check=peers.mostly_close,
        ),
        peers.boxes.shapely_pairwise(*sets),
        *peers.boxes.powerboxes_pairwise(*sets),
        peers.boxes.torchvision_pairwise(*sets),
    ]
    yield Workload("2,000 by 536", partial(opsc.box_iou_rotated, *sets), rivals)
    solid = scenes.jittered(scenes.cars(536, 140), 2000), scenes.cars(536, 140)
    fill = [yardstick("np.full of the output", partial(np.full, (2000, 536), 1, np.float32))]
    for function in (opsc.boxes_iou3d, opsc.boxes_overlap_bev):
        yield Workload(f"{function.__name__}, 2,000 by 536", partial(function, *solid), fill)


def rotated_nms(lidar: Lidar) -> Iterator[Workload]:
    for count in (2000, 9000):
        boxes = scenes.jittered(scenes.objects(536), count)
        scores = scenes.distinct_scores(count)
        rivals = [
            peers.mmcv(
                lambda ops, *arrays: ops.nms_rotated(*arrays, 0.1)[1],
                boxes,
                scores,
            ),
            peers.boxes.shapely_nms(boxes, scores, 0.1),
            *peers.boxes.powerboxes_nms(boxes, scores, 0.1),
        ]
        flat = partial(opsc.nms_rotated, boxes, scores, 0.1)
        yield Workload(f"nms_rotated, {count:,} boxes", flat, rivals)
    solid = np.insert(boxes, [2, 4], 1, axis=1)
    for function in (opsc.nms3d, opsc.nms3d_normal):
        name = f"{function.__name__}, {count:,} boxes"
        yield Workload(
            name, partial(function, solid, scores, 0.1), [yardstick("nms_rotated", flat)]
        )


def corners(lidar: Lidar) -> Iterator[Workload]:
    boxes = scenes.objects(100_000)
    points = opsc.boxes_to_corners(boxes)
    copy = [yardstick("copy of the corners", points.copy)]
    yield Workload("boxes_to_corners, 100,000", partial(opsc.boxes_to_corners, boxes), copy)
    yield Workload("corners_to_boxes, 100,000", partial(opsc.corners_to_boxes, points), copy)
    vertices, mask = normal(1, 100_000, 24, 2), normal(1, 100_000, 24, seed=1) > 0.7
    run = partial(opsc.sort_vertices, vertices, mask, mask.sum(2))
    yield Workload(
        "sort_vertices, 100,000", run, [yardstick("copy of the vertices", vertices.copy)]
    )


GROUPS = [diff_iou_rotated, rotated_iou_loss, box_iou_rotated, rotated_nms, corners]
