"""The calls on point clouds that gpu.py times."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scenes
from gpu_work import Prepare, Work, like_mmcv, times
from scenes import Lidar, normal
from sparse import GRID

import opsc

SECOND: Any = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)
Makers = list[Callable[[], Work]]


def voxelization(points: Any, slots: int) -> Work:
    """mmcv's is its unordered form, which is far the faster."""
    size, limits = map(list, SECOND)

    def prepare(ops: Any) -> Any:
        function = lambda cloud: ops.voxelization(cloud, size, limits, slots, 40_000, False)  # noqa: E731
        return function if slots == -1 else lambda cloud: function(cloud)[0]

    title = f"voxelization, {'dynamic' if slots == -1 else 'hard'}, {len(points):,} points"
    function = lambda cloud: opsc.voxelization(cloud, size, limits, slots, 40_000)  # noqa: E731
    return like_mmcv(title, function, [points], prepare, is_ordered=slots == -1)


def scatter(points: Any, channels: int) -> Work:
    cells = opsc.voxelization(points, (0.16, 0.16, 4), SECOND[1], -1)
    return like_mmcv(
        f"dynamic_scatter, max of {channels} in pillars, {len(points):,} points",
        opsc.dynamic_scatter,
        [normal(len(points), channels), cells],
        lambda ops: lambda *tensors: ops.dynamic_scatter(*tensors, "max")[0],
        leaves=[0],
    )


def points_in_boxes(name: str, points: Any, boxes: Any) -> Work:
    title, arrays = (
        f"{name}, {len(points):,} in {len(boxes)}",
        [points[None, :, :3].copy(), boxes[None]],
    )
    return like_mmcv(title, getattr(opsc, name), arrays, lambda ops: getattr(ops, name))


def roipoint(points: Any, boxes: Any, channels: int) -> Work:
    return like_mmcv(
        f"roipoint_pool3d, 512 of {len(points):,} points in {len(boxes)} RoIs, {channels} channels",
        opsc.roipoint_pool3d,
        [points[None, :, :3].copy(), normal(1, len(points), channels), boxes[None]],
        lambda ops: lambda *tensors: ops.RoIPointPool3d(512)(*tensors)[0],
        reads_all=False,
    )


def clouds_of(scan: Any, clouds: int, count: int) -> Any:
    random = np.random.default_rng(0)
    return np.stack([random.choice(scan[:, :3], count, replace=False) for _ in range(clouds)])


def furthest(scan: Any, clouds: int, count: int, picks: int) -> Work:
    return like_mmcv(
        f"furthest_point_sample, {picks:,} of {clouds}x{count:,}",
        partial(opsc.furthest_point_sample, num_points=picks),
        [clouds_of(scan, clouds, count)],
        lambda ops: lambda points: ops.furthest_point_sample(points, picks),
    )


SEARCHES: dict[str, tuple[dict[str, Any], Prepare]] = {
    "ball_query": (
        {"radius": 0.8, "sample_num": 32},
        lambda ops: partial(ops.ball_query, 0.0, 0.8, 32),
    ),
    "knn": ({"k": 16}, lambda ops: partial(ops.knn, 16)),
    "three_nn": ({}, lambda ops: lambda *tensors: ops.three_nn(*tensors)[0]),
    "chamfer_distance": ({}, lambda ops: lambda *tensors: ops.chamfer_distance(*tensors)[0]),
}


def search(name: str, scan: Any, clouds: int, count: int, centres: int) -> Work:
    points, (options, prepare) = clouds_of(scan, clouds, count), SEARCHES[name]
    picks = opsc.furthest_point_sample(points, centres)[..., None]
    return like_mmcv(
        f"{name}, {clouds}x{count:,} points and {centres:,} centres",
        partial(getattr(opsc, name), **options),
        [points, np.take_along_axis(points, picks, 1)],
        prepare,
        leaves=[0, 1] * (name == "chamfer_distance"),
    )


def stacked(scan: Any, sizes: list[int], centres: int, channels: int = 0) -> Work:
    """The ball query or, with channels, the grouping of its result."""
    clouds = [scenes.subset(scan, size) for size in sizes]
    counts = [np.int32(sizes), np.full(len(sizes), centres, np.int32)]
    arrays = [np.vstack(clouds), np.vstack([cloud[:centres] for cloud in clouds]), *counts]
    options, prepare = SEARCHES["ball_query"]
    title = f"{sum(sizes):,} points and {len(sizes)}x{centres:,} centres"
    query = partial(opsc.stack_ball_query, **options)
    if not channels:
        return like_mmcv(f"stack_ball_query, {title}", query, arrays, prepare)
    return like_mmcv(
        f"stack_group_points, {channels} channels, {title}",
        opsc.stack_group_points,
        [normal(sum(sizes), channels), query(*arrays)[0], *counts],
        lambda ops: ops.grouping_operation,
        leaves=[0],
    )


def grouping(name: str, shape: tuple[int, int, int], slots: tuple[int, ...]) -> Work:
    indices = np.random.default_rng(0).integers(shape[2], size=(shape[0], *slots), dtype=np.int32)
    arrays = [normal(*shape), indices, *[normal(*indices.shape)] * (name == "three_interpolate")]
    title = f"{name}, {times(shape)} by {times(slots)}"
    return like_mmcv(title, getattr(opsc, name), arrays, lambda ops: getattr(ops, name), leaves=[0])


@functools.cache
def sites_of(lidar: Lidar, level: int) -> tuple[Any, list[int]]:
    """SECOND's, after so many strided layers. The batch is both scans and their mirror images."""
    if level:
        sites, _, grid = opsc.sparse_neighbours(*sites_of(lidar, level - 1), 3, 2, 1)
        return sites, grid.tolist()
    scans = [
        scan * np.float32([1, y, 1, 1]) for y in (1, -1) for scan in (lidar.sweep, lidar.frame)
    ]
    cells = [opsc.voxelization(scan, *SECOND, 1)[1] for scan in scans]
    return np.vstack([np.insert(own, 0, i, 1) for i, own in enumerate(cells)]), list(GRID)


def voxel_query(lidar: Lidar) -> Work:
    """Its only peer is OpenPCDet's own build."""
    sites, grid = sites_of(lidar, 2)
    table = np.full((4, *grid), -1, np.int32)
    table[tuple(sites.T)] = np.arange(len(sites))
    points = sites[:, :0:-1] * np.float32([0.2, 0.2, 0.4])
    options: Any = {"radius": 0.8, "sample_num": 16, "max_range": 4}
    return Work(
        f"voxel_query, {len(sites[::4]):,} centres",
        partial(opsc.voxel_query, **options),
        [points, points[::4].copy(), sites[::4].copy(), table],
        lambda ops: lambda *tensors: ops.voxel_query(*tensors, **options)[0],
        {},
        reads_all=False,
    )


def of_layers(title: str, function: Any, arrays: list[Any], prepare: Prepare, **more: Any) -> Work:
    peers = dict.fromkeys(["mmcv.ops", "spconv.pytorch"], prepare)
    return Work(f"{title}, {len(arrays[1]):,} sites", function, arrays, prepare, peers, **more)


def run_layer(ops: Any, layer: Any, grid: list[int]) -> Any:
    """Takes the features, the sites and any weight, in spconv's layout. A key's table is kept."""
    import torch

    tables: dict[str, Any] = {}

    def run(features: Any, sites: Any, weight: Any = None) -> Any:
        given = ops.SparseConvTensor(features, sites, grid, 4)
        given.indice_dict.update(tables)
        if weight is not None and "spconv" not in ops.__name__:
            weight = weight.movedim(0, -1).contiguous()
        parameters = {} if weight is None else {"weight": weight}
        output = torch.func.functional_call(layer, parameters, (given,))
        if getattr(layer, "indice_key", None):
            tables.update(output.indice_dict)
        return output.features

    return run


def convolution(sites: Any, grid: list[int], channels: int) -> Work:
    table = opsc.submanifold_neighbours(sites, grid)
    features, weight = normal(len(sites), channels), normal(channels, 3, 3, 3, channels, seed=1)
    return of_layers(
        f"sparse_conv, {channels} channels on a kept table",
        opsc.sparse_conv,
        [features, sites, weight],
        lambda ops: run_layer(
            ops, ops.SubMConv3d(channels, channels, 3, bias=False, indice_key="kept"), grid
        ),
        multiply_adds=np.count_nonzero(table >= 0) * channels**2,
        leaves=[0, 2],
        own_arrays=[features, table, np.moveaxis(weight, 0, -1).copy()],
    )


def with_table(sites: Any, grid: list[int], stride: int) -> Work:
    """spconv finds a table only in a layer, so this has a narrow one. CuPy's has no layer."""
    options: Any = {"stride": stride, "padding": 1} if stride > 1 else {}
    function: Any = opsc.sparse_neighbours if options else opsc.submanifold_neighbours
    kind = "SparseConv3d" if options else "SubMConv3d"
    return of_layers(
        f"{function.__name__} and a layer of 4 to 16 channels",
        partial(function, spatial_shape=grid, **options),
        [normal(len(sites), 4), sites, normal(16, 3, 3, 3, 4, seed=1)],
        lambda ops: run_layer(ops, getattr(ops, kind)(4, 16, 3, bias=False, **options), grid),
        is_ordered=not options,
        own_arrays=[sites],
    )


def max_pool(sites: Any, grid: list[int], channels: int) -> Work:
    features = normal(len(sites), channels)
    return of_layers(
        f"sparse_max_pool of {channels} channels, forward with its table",
        partial(opsc.sparse_max_pool, initial=0),
        [features, sites],
        lambda ops: run_layer(ops, ops.SparseMaxPool3d(2, 2), grid),
        leaves=[0],
        is_ordered=False,
        own_arrays=[features, opsc.sparse_neighbours(sites, grid, 2, 2)[1]],
    )


def dense(sites: Any, grid: list[int], channels: int) -> Work:
    return of_layers(
        f"sparse_to_dense, {channels} channels on {times((4, *grid))}",
        partial(opsc.sparse_to_dense, spatial_shape=grid, batch_size=4),
        [normal(len(sites), channels), sites],
        lambda ops: lambda *tensors: ops.SparseConvTensor(*tensors, grid, 4).dense(),
        leaves=[0],
        reads_all=False,
    )


def workloads(lidar: Lidar) -> dict[str, Makers]:
    frame, sweep = lidar.frame[:16_384], lidar.sweep[:120_000]

    def at(level: int, make: Callable[..., Work], option: int) -> Callable[[], Work]:
        return lambda: make(*sites_of(lidar, level), option)

    return {
        "voxels": [
            *[partial(voxelization, sweep, slots) for slots in (5, -1)],
            partial(scatter, sweep, 64),
        ],
        "points_in_boxes": [
            *[
                partial(points_in_boxes, f"points_in_boxes_{kind}", sweep, lidar.sweep_rois)
                for kind in ("part", "all")
            ],
            partial(roipoint, frame, lidar.rois, 130),
        ],
        "searches": [
            partial(furthest, frame, 1, 16_384, 4096),
            partial(furthest, frame, 32, 1024, 512),
            *[partial(search, name, frame, 1, 16_384, 4096) for name in SEARCHES],
            partial(search, "three_nn", frame, 32, 1024, 256),
            partial(stacked, sweep, [19_000, 16_000], 2048),
            partial(voxel_query, lidar),
        ],
        "grouping": [
            partial(grouping, "grouping_operation", (8, 128, 4096), (1024, 32)),
            partial(grouping, "gather_points", (8, 128, 4096), (1024,)),
            partial(grouping, "three_interpolate", (8, 256, 1024), (4096, 3)),
            partial(stacked, sweep, [19_000, 16_000], 2048, 64),
        ],
        "sparse": [
            *[at(level, convolution, 16 << level) for level in range(4)],
            *[at(0, with_table, stride) for stride in (1, 2)],
            at(2, max_pool, 64),
            at(3, dense, 64),
        ],
    }


def tiny_workloads(lidar: Lidar) -> Makers:
    points, grid = lidar.frame[:100], [3, 3, 3]
    sites = np.argwhere(np.ones((1, *grid))).astype(np.int32)
    return [
        partial(voxelization, points, 5),
        partial(search, "ball_query", points, 1, 64, 8),
        partial(grouping, "grouping_operation", (1, 4, 64), (8, 4)),
        partial(convolution, sites, grid, 4),
    ]
