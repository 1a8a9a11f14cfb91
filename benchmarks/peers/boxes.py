"""Rotated IoU and NMS in Shapely, powerboxes and torchvision."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Rival, Run
from scenes import Floats

import opsc
from peers import mostly_close, torch_rival


def _polygons(boxes: Floats) -> Any:
    import shapely

    return shapely.polygons(opsc.boxes_to_corners(boxes.astype(np.float64)))


def _polygon_iou(first: Any, second: Any) -> Any:
    import shapely

    common = shapely.area(shapely.intersection(first, second))
    return common / (shapely.area(first) + shapely.area(second) - common)


def shapely_aligned(boxes1: Floats, boxes2: Floats) -> Rival:
    def prepare() -> Run:
        first, second = _polygons(boxes1), _polygons(boxes2)
        return lambda: _polygon_iou(first, second)

    return Rival("Shapely", prepare)


def iou_by_tree(first: Any, second: Any) -> Floats:
    from shapely import STRtree

    i, j = STRtree(second).query(first, "intersects")
    iou = np.zeros((len(first), len(second)), np.float32)
    iou[i, j] = _polygon_iou(first[i], second[j])
    return iou


def shapely_pairwise(boxes1: Floats, boxes2: Floats) -> Rival:
    return Rival(
        "Shapely STRtree",
        lambda: functools.partial(iou_by_tree, _polygons(boxes1), _polygons(boxes2)),
    )


def shapely_nms(boxes: Floats, scores: Floats, threshold: float) -> Rival:
    def prepare() -> Run:
        from shapely import STRtree

        polygons = _polygons(boxes)

        def run() -> Any:
            tree, undecided, kept = STRtree(polygons), np.ones(len(boxes), bool), []
            for i in np.argsort(-scores):
                if undecided[i]:
                    kept.append(i)
                    undecided[i] = False
                    near = tree.query(polygons[i], "intersects")
                    near = near[undecided[near]]
                    undecided[near] = _polygon_iou(polygons[i], polygons[near]) <= threshold
            return np.array(kept)

        return run

    return Rival("Shapely STRtree", prepare)


def _in_degrees(boxes: Floats, sign: int = 1) -> Any:
    return boxes * np.array([1, 1, 1, 1, sign * 180 / np.pi])


def powerboxes_pairwise(boxes1: Floats, boxes2: Floats) -> list[Rival]:
    def rival(name: str) -> Rival:
        def prepare() -> Run:
            function = getattr(importlib.import_module("powerboxes"), name)
            first, second = _in_degrees(boxes1), _in_degrees(boxes2)
            return lambda: function(first, second)

        label = "powerboxes" + ", parallel" * name.startswith("parallel")
        return Rival(label, prepare, lambda ours, theirs: mostly_close(ours, 1 - theirs))

    return [rival("rotated_iou_distance"), rival("parallel_rotated_iou_distance")]


def powerboxes_nms(boxes: Floats, scores: Floats, threshold: float) -> list[Rival]:
    def rival(name: str) -> Rival:
        def prepare() -> Run:
            function = getattr(importlib.import_module("powerboxes"), name)
            arrays = _in_degrees(boxes), scores.astype(np.float64)
            return lambda: function(*arrays, threshold, 0.0)

        return Rival("powerboxes" + ", R-tree" * name.startswith("rtree"), prepare)

    return [rival("rotated_nms"), rival("rtree_rotated_nms")]


def torchvision_pairwise(boxes1: Floats, boxes2: Floats) -> Rival:
    def load() -> Callable[..., Any]:
        from torchvision.ops import box_iou

        if "cxcywhr" not in (box_iou.__doc__ or ""):
            raise ImportError("this version has no rotated box_iou")
        return lambda first, second: box_iou(first, second, fmt="cxcywhr")

    arrays = [_in_degrees(boxes, -1).astype(np.float32) for boxes in (boxes1, boxes2)]
    return torch_rival("torchvision", load, *arrays, check=mostly_close)
