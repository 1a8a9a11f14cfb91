"""Cost should follow the job. Each row is an awkward input beside a usual one of the same size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Run, Workload, backward_of, yardstick
from scenes import Floats, Lidar, normal

import opsc
from opsc import _opsc


def _with_scratch(name: str, run: Run, usual: str, other: Run) -> Workload:
    _opsc.read_scratch_peak()
    run()
    megabytes = _opsc.read_scratch_peak() / 1e6
    return Workload(f"{name} ({megabytes:.2g} MB of scratch)", run, [yardstick(usual, other)])


def _turned(count: int, spread: float) -> Floats:
    """On 1000x1000, with sides of 10 * exp(uniform(-spread, spread))."""
    uniform = np.random.default_rng(0).uniform
    sides = 10 * np.exp(uniform(-spread, spread, (count, 2)))
    return np.hstack([uniform(0, 1000, (count, 2)), sides, uniform(-3, 3, (count, 1))], dtype="f4")


def _upright(boxes: Floats) -> Floats:
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def unlike_sizes(lidar: Lidar) -> Iterator[Workload]:
    """20,000 boxes on 1000x1000, whose sides are `10 * exp(uniform(-8, 8))`, at an IoU of 0.5."""
    for function, form in [
        (opsc.nms, _upright),
        (opsc.soft_nms, _upright),
        (opsc.nms_rotated, np.asarray),
        (opsc.nms_quadri, opsc.boxes_to_corners),
    ]:
        wild, like, fewer = (
            partial(function, form(_turned(count, spread)), abs(normal(count)), 0.5)
            for count, spread in [(20_000, 8), (20_000, 0.5), (5000, 8)]
        )
        rivals = [yardstick("like sizes", like), yardstick("a quarter as many", fewer)]
        yield Workload(function.__name__, wild, rivals)


def awkward_shapes(lidar: Lidar) -> Iterator[Workload]:
    def ellipse(count: int) -> Run:
        turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
        return partial(opsc.min_area_polygons, [np.stack([3 * np.cos(turns), np.sin(turns)], 1)])

    rival = yardstick("a quarter as many", ellipse(5000))
    yield Workload("min_area_polygons, 20,000 points on an ellipse", ellipse(20_000), [rival])

    grid = np.indices((1, 100, 2000), np.int32).reshape(3, -1).T.copy()
    table = partial(opsc.submanifold_neighbours, grid, (100, 2000), 3)
    rival = yardstick("dilation 1", table)
    yield Workload(
        "submanifold_neighbours, a full grid, dilation 1,024", partial(table, (1, 1024)), [rival]
    )

    def hollow(count: int) -> Run:
        cube = np.random.default_rng(0).random((count, 3), np.float32)
        return partial(opsc.ball_query, cube, cube, 5, 4, min_radius=2)

    rival = yardstick("a quarter as many", hollow(10_000))
    yield Workload("ball_query, 40,000 points inside min_radius", hollow(40_000), [rival])

    clouds = normal(60_000, 5, 3)
    one = partial(opsc.knn, clouds.reshape(-1, 3), clouds.reshape(-1, 3), 2)
    yield _with_scratch(
        "knn, 60,000 clouds of 5", partial(opsc.knn, clouds, clouds, 2), "one cloud", one
    )

    cloud = np.random.default_rng(0).uniform(0.1, 1.9, (100_000, 3)).astype(np.float32)
    boxes = np.tile(np.float32([1, 1, 0, 2, 2, 2, 0]), (300, 1))
    many, few = (partial(opsc.roiaware_pool3d, b, cloud, cloud, 9) for b in (boxes, boxes[:3]))
    yield _with_scratch(
        "roiaware_pool3d, 300 boxes that each hold 100,000 points", many, "3 boxes", few
    )


def few_reads(lidar: Lidar) -> Iterator[Workload]:
    """On 3x6000x6000. A backward pass and a masked convolution write a result of that size."""
    image = np.ones((1, 3, 6000, 6000), np.float32)
    small, fill = image[..., :200, :200].copy(), partial(np.full_like, image, 1)
    rois = np.float32([[0, 50, 60, 30, 20, 0.3], [0, 150, 140, 24, 40, -1]])
    coords = np.random.default_rng(0).uniform(0, 200, (1, 2, 4, 4)).astype(np.float32)
    calls: list[tuple[str, Any, Any]] = [
        ("2 rotated RoIs", opsc.roi_align_rotated, lambda image: (image, rois, 7)),
        (
            "16 lookups",
            opsc.correlation_lookup,
            lambda image: (normal(1, 3, 4, 4), image, coords, 4),
        ),
    ]
    for name, function, given in calls:
        runs = [partial(function, *given(each)) for each in (image, small)]
        yield _with_scratch(name, runs[0], "on 200x200", runs[1])
        yield _with_scratch(
            f"{name}, backward", backward_of(function, *given(image)), "np.full", fill
        )
    mask = np.zeros((1, 6000, 6000), bool)
    mask[0, ::600, ::600] = True
    masked = partial(opsc.masked_conv2d, image, mask, normal(3, 3, 3, 3), padding=1)
    yield _with_scratch("100 masked positions", masked, "np.full", fill)

    def one_each(count: int) -> Run:
        regions = np.tile(np.float32([0, 4, 4, 5, 3, 0.3]), (count, 1))
        regions[:, 0] = range(count)
        return partial(opsc.roi_align_rotated, normal(count, 8, 8, 8), regions, 3)

    rival = yardstick("a quarter as many", one_each(4000))
    yield Workload("16,000 images of 8x8x8, with a rotated RoI each", one_each(16_000), [rival])


GROUPS = [unlike_sizes, awkward_shapes, few_reads]
