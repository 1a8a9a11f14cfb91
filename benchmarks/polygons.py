"""Quadrilaterals and sets of points, on scenes like aerial images."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import peers.boxes
import scenes
from harness import Rival, Run, Workload, assert_close, yardstick
from scenes import Floats, Lidar, normal

import opsc


def _corners(boxes: Floats) -> Floats:
    """Rectangles, since mmcv is wrong on other quadrilaterals. Ours takes as long on any."""
    return opsc.boxes_to_corners(boxes).reshape(-1, 8)


def _opencv_aligned(first: Floats, second: Floats) -> Rival:
    def prepare() -> Run:
        from cv2 import contourArea, intersectConvexConvex

        pairs = list(zip(first.reshape(-1, 4, 2), second.reshape(-1, 4, 2)))

        def run() -> Any:
            common, both = np.transpose(
                [
                    (intersectConvexConvex(a, b)[0], contourArea(a) + contourArea(b))
                    for a, b in pairs
                ]
            )
            return common / (both - common)

        return run

    return Rival("OpenCV loop", prepare, peers.mostly_close)


def quadrilaterals(lidar: Lidar) -> Iterator[Workload]:
    def in_mmcv(*quads: Floats, **options: bool) -> Rival:
        return peers.mmcv(
            lambda ops, *tensors: ops.box_iou_quadri(*tensors, **options),
            *quads,
            check=peers.mostly_close,
        )

    boxes = scenes.objects(20_000), scenes.jittered(scenes.objects(20_000), 20_000)
    quads = [_corners(part) for part in boxes]
    yield Workload(
        "20,000 overlapping pairs",
        partial(opsc.box_iou_quadri, *quads, aligned=True),
        [
            in_mmcv(*quads, aligned=True),
            peers.boxes.shapely_aligned(*boxes),
            _opencv_aligned(*quads),
        ],
    )

    boxes = scenes.jittered(scenes.objects(536), 2000), scenes.objects(536)
    quads = [_corners(part) for part in boxes]
    rivals = [in_mmcv(*quads), peers.boxes.shapely_pairwise(*boxes)]
    yield Workload("2,000 by 536", partial(opsc.box_iou_quadri, *quads), rivals)

    arrays = quads[0], scenes.distinct_scores(2000)
    rivals = [
        peers.mmcv(lambda ops, *tensors: ops.nms_quadri(*tensors, 0.1)[1], *arrays),
        peers.boxes.shapely_nms(boxes[0], arrays[1], 0.1),
    ]
    yield Workload("nms_quadri, 2,000", partial(opsc.nms_quadri, *arrays, 0.1), rivals)


def _shapely_hulls(sets: Floats, quads: Floats) -> Rival:
    def prepare() -> Run:
        import shapely

        lines, labels = shapely.linestrings(sets), shapely.polygons(quads.reshape(-1, 4, 2))
        return lambda: peers.boxes.iou_by_tree(shapely.convex_hull(lines), labels)

    return Rival("Shapely STRtree", prepare)


def _least_rectangles(sets: Floats) -> list[Rival]:
    def check(corners: Floats, areas: Any) -> None:
        assert_close(
            np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2).prod(1), np.array(areas), 1e-3
        )

    def in_opencv() -> Run:
        from cv2 import minAreaRect

        return lambda: [minAreaRect(points) for points in sets]

    def in_shapely() -> Run:
        import shapely

        return partial(shapely.oriented_envelope, shapely.linestrings(sets))

    return [
        Rival(
            "OpenCV loop",
            in_opencv,
            lambda ours, theirs: check(ours, [w * h for _, (w, h), _ in theirs]),
        ),
        Rival("Shapely", in_shapely, lambda ours, theirs: check(ours, [r.area for r in theirs])),
    ]


def _shapely_points(points: Floats, quads: Floats) -> Rival:
    def prepare() -> Run:
        import shapely

        places, labels = shapely.points(points), shapely.polygons(quads.reshape(-1, 4, 2))

        def run() -> Any:
            inside = np.zeros((len(points), len(quads)), bool)
            inside[tuple(shapely.STRtree(labels).query(places, "intersects"))] = True
            return inside

        return run

    return Rival("Shapely STRtree", prepare, np.testing.assert_array_equal)


def point_sets(lidar: Lidar) -> Iterator[Workload]:
    """Nine points around each of 20,000 places in a 1024x1024 image, as RepPoints predicts them."""
    centres, labels = scenes.objects(20_100)[100:, :2], _corners(scenes.objects(100))
    sets = centres[:, None] + 12 * normal(20_000, 9, 2)
    yield Workload(
        "convex_iou, by 100 labels",
        partial(opsc.convex_iou, sets, labels),
        [_shapely_hulls(sets, labels)],
    )
    rectangles = partial(opsc.min_area_polygons, sets)
    yield Workload("min_area_polygons", rectangles, _least_rectangles(sets))
    yield Workload(
        "convex_giou, with its gradient",
        partial(opsc.convex_giou, sets, _corners(scenes.objects(20_100)[100:])),
        [yardstick("min_area_polygons", rectangles)],
    )
    yield Workload(
        "points_in_polygons, the places by 100 labels",
        partial(opsc.points_in_polygons, centres, labels),
        [_shapely_points(centres, labels)],
    )


GROUPS = [quadrilaterals, point_sets]
