"""Calls for the doctor: those of several tiles or blocks, or that reach a kernel of their own."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

Calls: TypeAlias = Iterator[tuple[list[Any], Any]]
Random: TypeAlias = np.random.Generator


def _correlations(random: Random) -> Calls:
    for channels, options in [
        (20, {"patch_size": 9}),
        (70, {"patch_size": (5, 21), "dilation_patch": 2}),
        (9, {"kernel_size": 3, "padding": 1}),
        (9, {"stride": 4}),
    ]:
        yield list(random.standard_normal((2, 1, channels, 10, 72))), options


def _psa_masks(random: Random) -> Calls:
    for kind in ("collect", "distribute"):
        yield [random.standard_normal((1, 5 * 139, 3, 70)), kind, (5, 139)], {}


def _poolings(random: Random) -> Calls:
    for boxes, points, mode in [(3, 3000, "max"), (3, 3000, "mean"), (2100, 20, "max")]:
        rois = random.uniform([-1, -1, -2, 1, 1, 1, -4], [1, 1, 0, 5, 3, 4, 4], (boxes, 7))
        yield [rois, *random.standard_normal((2, points, 3)), 2], {"mode": mode}


def _suppressions(random: Random) -> Calls:
    for count in (4500, 17_000):  # for each way of sorting
        boxes = random.uniform([0, 0, 20, 20], [20, 20, 40, 40], (count, 4))
        yield [boxes, random.random(count), 0.4], {}


def _alignments(random: Random) -> Calls:
    image = random.standard_normal((2, 36, 12, 40))
    rois = random.uniform([0, -2, -2, 20, 6], [0, 20, 6, 42, 14], (9, 5))
    yield [image, rois, 7], {}
    yield [image.swapaxes(1, 3).copy().swapaxes(1, 3), rois, 7], {}


def _attentions(random: Random) -> Calls:
    for queries in (9, 200):
        points = 1, queries, 2, 2, 4
        value, places = random.standard_normal((1, 70, 2, 32)), random.random((*points, 2))
        yield [value, [[7, 8], [2, 7]], [0, 56], places, random.random(points)], {}


def _convolutions(random: Random) -> Calls:
    for channels in (3, 72):
        shapes = (2, channels, 6, 9), (2, 18, 4, 7), (2, 9, 4, 7), (5, channels, 3, 3), (5,)
        yield [random.standard_normal(shape) for shape in shapes], {}


def _losses(random: Random) -> Calls:
    yield [random.standard_normal((9, 300)), random.integers(300, size=9), random.random(300)], {}


def _samplings(random: Random) -> Calls:
    yield [random.standard_normal((2, 2100, 3)), 70], {}


def _searches(random: Random) -> Calls:
    for k in (3, 40):
        yield [*[random.standard_normal((2, count, 3)) for count in (2100, 30)], k], {}


def _balls(random: Random) -> Calls:
    for slots in (40, None):
        yield [*[random.standard_normal((2, count, 3)) for count in (2100, 30)], 0.7, slots], {}


def _groupings(random: Random) -> Calls:
    for points in (50, 9000):
        yield [random.standard_normal((5, points)), random.integers(points, size=(200, 32))], {}


def _voxelizations(random: Random) -> Calls:
    yield [random.random((3000, 4)), 0.125, (0, 0, 0, 1, 1, 1), 5, 400], {}


def _scatterings(random: Random) -> Calls:
    yield [random.standard_normal((3000, 4)), random.integers(9, size=(3000, 3))], {}


def _sparse_convolutions(random: Random) -> Calls:
    table = np.maximum([random.permutation(300) - 150 for _ in range(9)], -1)
    for channels in (5, 32, 72):
        shapes = (150, channels), (9, channels, channels)
        features, weight = (random.standard_normal(shape) for shape in shapes)
        yield [features, table, weight], {}


_MAKERS: dict[str, Callable[[Random], Calls]] = {
    "correlation": _correlations,
    "psa_mask": _psa_masks,
    "roiaware_pool3d": _poolings,
    "nms": _suppressions,
    "roi_align": _alignments,
    "multi_scale_deformable_attn": _attentions,
    "modulated_deform_conv2d": _convolutions,
    "sigmoid_focal_loss": _losses,
    "furthest_point_sample": _samplings,
    "knn": _searches,
    "ball_query": _balls,
    "grouping_operation": _groupings,
    "voxelization": _voxelizations,
    "dynamic_scatter": _scatterings,
    "sparse_conv": _sparse_convolutions,
}


def larger_calls(name: str) -> Calls:
    if name in _MAKERS:
        yield from _MAKERS[name](np.random.default_rng(0))
