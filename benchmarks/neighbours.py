"""Sampling, searching and grouping points. Times include building a tree, unless it is kept."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import peers
import scenes
from harness import Rival, Run, Workload, assert_close, backward_of, yardstick
from scenes import Floats, Lidar, normal

import opsc


def _with_samples(points: Floats, count: int) -> tuple[Floats, Floats]:
    return points, points[opsc.furthest_point_sample(points, count)]


def _fpsample(points: Floats, count: int, height: int | None) -> Rival:
    def prepare() -> Run:
        import fpsample

        if height is None:
            return partial(fpsample.bucket_fps_kdtree_sampling, points, count, start_idx=0)
        return partial(fpsample.bucket_fps_kdline_sampling, points, count, height, start_idx=0)

    def covers_as_well(ours: Any, theirs: Any) -> None:
        """It starts from another point."""
        reach = [opsc.knn(points[picks], points, 1)[0].max() for picks in (ours, theirs)]
        np.testing.assert_allclose(*reach, rtol=0.03)

    name = f"fpsample, {f'height {height}' if height else 'full tree'}"
    return Rival(name, prepare, covers_as_well)


def furthest_points(lidar: Lidar) -> Iterator[Workload]:
    for name, points, count in [
        (lidar.name, scenes.subset(lidar.frame, 16_384), 4096),
        ("a room", scenes.room(40_000), 2048),
    ]:
        rivals = [_fpsample(points, count, height) for height in (5, 6, 7, None)]
        run = partial(opsc.furthest_point_sample, points, count)
        yield Workload(f"{name}, {len(points):,} to {count:,}", run, rivals)


def _trees(points: Floats, queries: Floats, k: int) -> list[Rival]:
    def pykdtree() -> Run:
        from pykdtree.kdtree import KDTree

        return lambda: KDTree(points).query(queries, k)

    def scipy() -> Run:
        from scipy.spatial import KDTree

        return lambda: KDTree(points, balanced_tree=False).query(queries, k, workers=-1)

    def same_distances(ours: Any, theirs: Any) -> None:
        assert_close(ours[0], theirs[0].reshape(ours[0].shape))

    return [
        Rival("pykdtree", pykdtree, same_distances, spins=True),
        Rival("SciPy", scipy, same_distances),
    ]


def _scipy_balls(points: Floats, centers: Floats, radius: float) -> Rival:
    """Its lists are left unsorted and uncut."""

    def prepare() -> Run:
        from scipy.spatial import KDTree

        return lambda: KDTree(points, balanced_tree=False).query_ball_point(
            centers, radius, workers=-1, return_sorted=False
        )

    def check(ours: Any, theirs: Any) -> None:
        same = [sorted(own)[:64] == list(row[:count]) for row, count, own in zip(*ours, theirs)]
        assert np.mean(same) > 0.99

    return Rival("SciPy", prepare, check)


def _kept_by_scipy(points: Floats, search: Callable[..., Any], check: Any) -> list[Rival]:
    def prepare(workers: int) -> Run:
        from scipy.spatial import KDTree

        return partial(search, KDTree(points), workers=workers)

    return [
        Rival(name, partial(prepare, workers), check)
        for name, workers in [("SciPy", 1), ("SciPy, all cores", -1)]
    ]


def kept_tree(lidar: Lidar) -> Iterator[Workload]:
    """Searches of a whole sweep, whose tree each side has built before."""
    points = lidar.sweep[:, :3].copy()
    tree = opsc.PointTree(points)

    def same_distances(ours: Any, theirs: Any) -> None:
        assert_close(ours[0], theirs[0].reshape(ours[0].shape))

    def same_counts(ours: Any, theirs: Any) -> None:
        assert np.mean(np.diff(ours[0]) == [*map(len, theirs)]) > 0.95

    for count in (100, 1000, 100_000):
        queries = scenes.subset(points, count) + 0.05 * normal(count, 3)
        for k in (1, 16):
            nearest = partial(lambda own, **o: own.query(**o), x=queries, k=k)
            rivals = _kept_by_scipy(points, nearest, same_distances)
            yield Workload(f"{count:,} queries, {k} nearest", partial(tree.knn, queries, k), rivals)
        if count <= 1000:
            balls = partial(lambda own, **o: own.query_ball_point(**o), x=queries, r=0.5)
            rivals = _kept_by_scipy(points, balls, same_counts)
            run = partial(tree.within, queries, 0.5)
            yield Workload(f"{count:,} balls of 0.5 m, {len(run()[1]):,} pairs", run, rivals)


def neighbour_search(lidar: Lidar) -> Iterator[Workload]:
    for name, cloud, count in [
        (lidar.name, scenes.subset(lidar.frame, 16_384), 4096),
        ("a room", scenes.room(40_000), 2048),
    ]:
        points, samples = _with_samples(cloud, count)
        label = f"{name}, 16 nearest, {count:,} in {len(points):,}"
        yield Workload(label, partial(opsc.knn, points, samples, 16), _trees(points, samples, 16))
        label = f"{name}, three_nn, {len(points):,} in {count:,}"
        yield Workload(label, partial(opsc.three_nn, points, samples), _trees(samples, points, 3))
    for name, cloud, radius in [
        (lidar.name, scenes.subset(lidar.sweep, 40_000), 0.8),
        ("a room", scenes.room(40_000), 0.2),
    ]:
        arrays = _with_samples(cloud, 2048)
        run = partial(opsc.ball_query, *arrays, radius, 64)
        label = f"{name}, 2,048 balls of {radius} m in 40,000, 64 kept"
        yield Workload(label, run, [_scipy_balls(*arrays, radius)])
    clouds = np.split(scenes.room(40_000), [25_000])
    forward = partial(opsc.chamfer_distance, *clouds)
    one_way = yardstick("knn one way", partial(opsc.knn, *clouds, 1))
    yield Workload("a room, Chamfer distance of 25,000 and 15,000", forward, [one_way])
    backward = partial(opsc.vjp(opsc.chamfer_distance, *clouds)[1], 1.0)
    yield Workload("the same, backward", backward, [yardstick("forward", forward)])


def voxel_query(lidar: Lidar) -> Iterator[Workload]:
    """Voxel R-CNN's levels: 6x6x6 centres in each of 128 RoIs, and 9x9x9 cells around each."""
    low, lattice = np.float32([0, -40, -3]), (np.indices((6, 6, 6)).reshape(3, -1).T + 0.5) / 6
    x, y, z = np.moveaxis((lattice - [0.5, 0.5, 0]) * lidar.rois[:, None, 3:6], 2, 0)
    turned = (x + 1j * y) * np.exp(1j * lidar.rois[:, 6:])
    places = np.stack([turned.real, turned.imag, z], 2) + lidar.rois[:, None, :3]
    centers = places.reshape(-1, 3).astype(np.float32)
    for stride, radius in [(2, 0.4), (4, 0.8), (8, 1.6)]:
        size = stride * np.float32([0.05, 0.05, 0.1])
        sites = opsc.voxelization(lidar.frame, size, [*low, 70.4, 40, 1], 1, None)[1]
        table = np.full((1, 40 // stride, 1600 // stride, 1408 // stride), -1, np.int32)
        table[0][tuple(sites.T)] = np.arange(len(sites))
        points = ((sites[:, ::-1] + 0.5) * size + low).astype(np.float32)
        cells = np.pad(((centers - low) // size)[:, ::-1].astype(np.int32), [(0, 0), (1, 0)])
        run = partial(opsc.voxel_query, points, centers, cells, table, radius, 16, 4)
        balls = yardstick("ball_query", partial(opsc.ball_query, points, centers, radius, 16))
        label = f"{lidar.name}, stride {stride}, {len(centers):,} centres in {len(points):,} voxels"
        yield Workload(label, run, [balls])


def hard_clouds(lidar: Lidar) -> Iterator[Workload]:
    """A million points and 10,000 queries or picks, each beside an even cloud."""
    even = scenes.cloud(1_000_000, 100)[:, :3].copy()
    outlier = np.vstack([even[1:], np.float32([1e18, 1e18, 1e18])])
    jobs: dict[str, Callable[[Floats], Any]] = {
        "furthest points": lambda points: opsc.furthest_point_sample(points, 10_000),
        "16 nearest": lambda points: opsc.knn(points, points[::100], 16),
        "balls of 64": lambda points: opsc.ball_query(points, points[::100], 0.8, 64),
    }
    for job, run in jobs.items():
        for name, cloud in [
            ("all equal", np.ones_like(even)),
            ("on a line", even[:, :1] * np.float32([1, 2, 3])),
            ("one far outlier", outlier),
        ]:
            usual = yardstick("even", partial(run, even))
            yield Workload(f"{job}, {name}", partial(run, cloud), [usual])
    run = partial(opsc.ball_query, even, even[::100], np.inf, 64)
    yield Workload("balls of 64 that cover everything", run, [usual])


def grouping(lidar: Lidar) -> Iterator[Workload]:
    points, centers = _with_samples(_with_samples(scenes.room(40_000), 2048)[1], 1024)
    features, indices = normal(128, 2048), opsc.ball_query(points, centers, 0.4, 32)[0]
    forward = partial(opsc.grouping_operation, features, indices)
    select = partial(
        peers.pytorch,
        "PyTorch's gather",
        lambda torch, f, i: f.gather(1, i.view(1, -1).expand(128, -1)).view(128, 1024, 32),
        features,
        indices.astype(np.int64),
    )
    rivals = [select(), yardstick("np.full", partial(np.full, (128, 1024, 32), 1, np.float32))]
    yield Workload("128 channels, 1,024x32", forward, rivals)
    rivals = [select(grad=normal(128, 1024, 32), constant=[1])]
    backward = backward_of(opsc.grouping_operation, features, indices)
    yield Workload("128 channels, 1,024x32, backward", backward, rivals)

    points, samples = _with_samples(scenes.subset(lidar.frame, 16_384), 4096)
    interpolation = normal(256, 4096), opsc.three_nn(points, samples)[1], normal(16_384, 3)
    neighbours = opsc.knn(samples, samples[:1024], 32)[1]
    scoring = normal(1024, 32, 16), normal(4096, 16, 64), normal(4096, 16, 64, seed=1), neighbours
    for name, function, arrays in [
        ("three_interpolate, 256 channels to 16,384", opsc.three_interpolate, interpolation),
        ("assign_score_withk, 1,024x32, 16 kernels of 64", opsc.assign_score_withk, scoring),
    ]:
        forward = partial(function, *arrays)
        yield Workload(name, forward, [yardstick("np.full", partial(np.full_like, forward(), 1))])
        rivals = [yardstick("forward", forward)]
        wrt = "features" if function is opsc.three_interpolate else None  # as PointNet++ trains
        yield Workload(f"{name}, backward", backward_of(function, *arrays, wrt=wrt), rivals)


GROUPS = [furthest_points, neighbour_search, kept_tree, voxel_query, hard_clouds, grouping]
