"""Point operators, on LiDAR scans."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import peers.pooling
from harness import Rival, Workload, assert_close, backward_of, yardstick
from scenes import Lidar, normal

import opsc


def roiaware_pool3d(lidar: Lidar) -> Iterator[Workload]:
    for scene, points, rois, channels, mode in [
        ("frame", lidar.frame, lidar.rois, 16, "max"),
        ("frame", lidar.frame, lidar.rois, 4, "avg"),
        ("sweep", lidar.sweep, lidar.sweep_rois, 16, "max"),
    ]:
        arguments = rois, points[:, :3], normal(len(points), channels), 14
        hits = opsc.points_in_boxes_all(points[:, :3], rois).sum()
        forward = partial(opsc.roiaware_pool3d, *arguments, 128, mode)
        grad, theirs = normal(*forward().shape), peers.pooling.NumpyPooling(*arguments, mode)
        name = f"{lidar.name} {scene} ({hits:,} hits), {mode} of {channels}"
        fill = yardstick("np.full of the output", partial(np.full, grad.shape, 1, np.float32))
        yield Workload(name, forward, [Rival("NumPy", partial(partial, theirs.forward)), fill])
        backward = backward_of(opsc.roiaware_pool3d, *arguments, 128, mode)
        rivals = [Rival("NumPy", partial(partial, theirs.backward, grad))]
        yield Workload(f"{name}, backward", backward, rivals)


def point_pooling(lidar: Lidar) -> Iterator[Workload]:
    points, features = lidar.frame[:, :3], normal(len(lidar.frame), 16)
    dense = yardstick("dense", partial(opsc.roiaware_pool3d, lidar.rois, points, features, 14))
    fill = yardstick("np.full of the output", partial(np.full, (128, 512, 19), 1, np.float32))
    for function, arguments, rival in [
        (opsc.roiaware_pool3d_sparse, (lidar.rois, points, features, 14), dense),
        (opsc.roipoint_pool3d, (points[None], features[None], lidar.rois[None]), fill),
    ]:
        name, forward = f"{function.__name__}, {lidar.name} frame", partial(function, *arguments)
        yield Workload(name, forward, [rival])
        yield Workload(
            f"{name}, backward", backward_of(function, *arguments), [yardstick("forward", forward)]
        )


def points_in_boxes(lidar: Lidar) -> Iterator[Workload]:
    arrays = lidar.sweep[None, :, :3], lidar.sweep_rois[None]
    hits = opsc.points_in_boxes_all(*arrays).sum()

    def same_first_box(ours: Any, theirs: Any) -> None:
        inside = np.asarray(theirs)
        peers.mostly_close(ours + 1, np.where(inside.any(-1), inside.argmax(-1) + 1, 0))

    for function, check in [
        (opsc.points_in_boxes_part, same_first_box),
        (opsc.points_in_boxes_all, peers.mostly_close),
    ]:
        mmcv = peers.mmcv(
            lambda ops, *arrays: ops.points_in_boxes_cpu(*arrays),
            *arrays,
            check=check,
        )
        yield Workload(
            f"{function.__name__}, {lidar.name} sweep by 128 ({hits:,} hits)",
            partial(function, *arrays),
            [mmcv],
        )


def voxelization(lidar: Lidar) -> Iterator[Workload]:
    def identical(ours: Any, theirs: Any) -> None:
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(a, b.numpy(), strict=True)

    for model, options in [
        ("SECOND", ([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 5, 40_000)),
        ("PointPillars", ([0.16, 0.16, 4], [0, -39.68, -3, 69.12, 39.68, 1], 32, 40_000)),
    ]:
        mmcv = peers.mmcv(
            lambda ops, points, options=options: ops.voxelization(points, *options),
            lidar.sweep,
            check=identical,
        )
        yield Workload(
            f"{model}, {lidar.name} sweep",
            partial(opsc.voxelization, lidar.sweep, *options),
            [mmcv],
        )


def _unique_and_reduce(reduce: str, by_keys: bool, torch: Any, feats: Any, coors: Any) -> Any:
    kept = (coors[:, 0] >= 0).nonzero()[:, 0]
    feats, coors = feats.index_select(0, kept), coors.index_select(0, kept)
    if by_keys:
        keys = (coors[:, 0] * 2048 + coors[:, 1]) * 2048 + coors[:, 2]
        voxels, owners, counts = keys.unique(return_inverse=True, return_counts=True)
    else:
        voxels, owners, counts = coors.unique(dim=0, return_inverse=True, return_counts=True)
    output = feats.new_zeros(len(voxels), feats.shape[1])
    if reduce == "mean":
        return output.index_add_(0, owners, feats) / counts[:, None]
    owners = owners[:, None].expand_as(feats)
    return output.scatter_reduce_(0, owners, feats, "amax", include_self=False)


def dynamic_scatter(lidar: Lidar) -> Iterator[Workload]:
    """A whole sweep. mmcv takes the unique rows; packing them into one key first is faster."""
    for name, size, limits, feats, reduce in [
        (
            "SECOND's voxels, mean of 4",
            (0.05, 0.05, 0.1),
            (0, -40, -3, 70.4, 40, 1),
            lidar.sweep,
            "mean",
        ),
        (
            "pillars, maximum of 64",
            (0.16, 0.16, 4),
            (0, -39.68, -3, 69.12, 39.68, 1),
            normal(len(lidar.sweep), 64),
            "max",
        ),
    ]:
        coors = opsc.voxelization(lidar.sweep, size, limits, -1)
        rivals = [
            peers.pytorch(
                f"PyTorch's unique of {'keys' if by_keys else 'rows'}",
                partial(_unique_and_reduce, reduce, by_keys),
                feats,
                coors,
                check=lambda ours, theirs: assert_close(ours[0], theirs),
            )
            for by_keys in (False, True)
        ]
        forward = partial(opsc.dynamic_scatter, feats, coors, reduce)
        yield Workload(name, forward, rivals)
        backward = backward_of(opsc.dynamic_scatter, feats, coors, reduce)
        yield Workload(f"{name}, backward", backward, [yardstick("forward", forward)])


GROUPS = [roiaware_pool3d, point_pooling, points_in_boxes, voxelization, dynamic_scatter]
