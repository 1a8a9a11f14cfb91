"""Points in boxes and in voxels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .types import Array, Arrays, Gradients, Ints


def _local(box: Any, points: Array, z_origin: str) -> Arrays:
    """Each point's offset from the box's lowest corner, and whether it is inside."""
    x, y, z, dx, dy, dz, yaw = box
    px, py = points[:, 0] - x, points[:, 1] - y
    lx, ly = px * np.cos(-yaw) - py * np.sin(-yaw), px * np.sin(-yaw) + py * np.cos(-yaw)
    lz = points[:, 2] - (z - dz / 2 if z_origin == "center" else z)
    inside = (abs(lx) < dx / 2) & (abs(ly) < dy / 2) & (lz >= 0) & (lz <= dz)
    return np.stack([lx + dx / 2, ly + dy / 2, lz], 1), inside


def points_in_boxes_all(points: Array, boxes: Array, z_origin: str = "bottom") -> Array:
    scenes = np.broadcast_shapes(points.shape[:-2], boxes.shape[:-2])
    points, boxes = (np.broadcast_to(rows, scenes + rows.shape[-2:]) for rows in (points, boxes))
    output = np.zeros((*points.shape[:-1], boxes.shape[-2]), bool)
    for scene in np.ndindex(scenes):
        for r, box in enumerate(boxes[scene]):
            output[scene][:, r] = _local(box, points[scene], z_origin)[1]
    return output


def points_in_boxes_part(points: Array, boxes: Array, z_origin: str = "bottom") -> Array:
    inside = points_in_boxes_all(points, boxes, z_origin)
    output = np.full(inside.shape[:-1], -1, np.int32)
    for r in reversed(range(inside.shape[-1])):
        output[inside[..., r]] = r
    return output


def voxel_members(
    rois: Array, pts: Array, out_size: Ints, max_pts_per_voxel: Any = None, z_origin: str = "bottom"
) -> dict[Any, list[int]]:
    """Maps each occupied (roi, x, y, z), in order, to its points."""
    grid = np.broadcast_to(out_size, 3)
    members: dict[Any, list[Any]] = {}
    for r, box in enumerate(rois):
        local, inside = _local(box, pts, z_origin)
        for p in np.flatnonzero(inside):
            voxel = np.clip(np.nan_to_num(local[p] / (box[3:6] / grid)), 0, grid - 1).astype(int)
            members.setdefault((r, *voxel.tolist()), []).append(p)
    cap = None if max_pts_per_voxel is None else max_pts_per_voxel - 1
    return {key: members[key][:cap] for key in sorted(members) if cap != 0}


def roiaware_pool3d_sparse(
    rois: Array,
    pts: Array,
    pts_feature: Array,
    out_size: Ints,
    mode: str | int = "max",
    **options: Any,
) -> Arrays:
    members = voxel_members(rois, pts, out_size, **options)
    reduce = np.max if mode in ("max", 0) else np.mean
    pooled = [reduce(pts_feature[points], axis=0) for points in members.values()]
    return (
        np.array(list(members), np.int32).reshape(-1, 4),
        np.reshape(pooled, (len(members), pts_feature.shape[1])),
        np.array([len(points) for points in members.values()], np.int32),
    )


def roiaware_pool3d_sparse_backward(
    grad: Array,
    rois: Array,
    pts: Array,
    pts_feature: Array,
    out_size: Ints,
    mode: str | int = "max",
    **options: Any,
) -> Gradients:
    result = np.zeros(pts_feature.shape)
    for upstream, points in zip(grad, voxel_members(rois, pts, out_size, **options).values()):
        if mode in ("max", 0):
            for c, value in enumerate(upstream):
                result[points[np.argmax(pts_feature[points, c])], c] += value
        else:
            result[points] += upstream / len(points)
    return [result]


def roiaware_pool3d(
    rois: Array, pts: Array, pts_feature: Array, out_size: Ints, **options: Any
) -> Array:
    coords, pooled, _ = roiaware_pool3d_sparse(rois, pts, pts_feature, out_size, **options)
    output = np.zeros((len(rois), *np.broadcast_to(out_size, 3), pts_feature.shape[1]))
    output[tuple(coords.T)] = pooled
    return output


def roiaware_pool3d_backward(grad: Array, *arrays: Any, **options: Any) -> Gradients:
    coords = roiaware_pool3d_sparse(*arrays, **options)[0]
    return roiaware_pool3d_sparse_backward(grad[tuple(coords.T)], *arrays, **options)


def _samples(
    points: Array, boxes: Array, num_sampled_points: int = 512, z_origin: str = "bottom"
) -> Iterator[Any]:
    inside = points_in_boxes_all(points, boxes, z_origin)
    for b, r in np.ndindex(boxes.shape[:2]):
        if inside[b, :, r].any():
            yield b, r, np.resize(np.flatnonzero(inside[b, :, r]), num_sampled_points)


def roipoint_pool3d(
    points: Array,
    point_features: Array,
    boxes: Array,
    num_sampled_points: int = 512,
    **options: Any,
) -> Arrays:
    joined = np.concatenate([points, point_features], 2)
    pooled = np.zeros((*boxes.shape[:2], num_sampled_points, joined.shape[2]))
    empty = np.ones(boxes.shape[:2], np.int32)
    for b, r, chosen in _samples(points, boxes, num_sampled_points, **options):
        pooled[b, r], empty[b, r] = joined[b, chosen], 0
    return pooled, empty


def roipoint_pool3d_backward(
    grad: Array, points: Array, point_features: Array, boxes: Array, **options: Any
) -> Gradients:
    result = np.zeros(point_features.shape)
    for b, r, chosen in _samples(points, boxes, **options):
        np.add.at(result[b], chosen, grad[b, r, :, 3:])
    return [result]


def voxelization(
    points: Array, voxel_size: Any, coors_range: Any, max_points: Any = None, max_voxels: Any = None
) -> Array | Arrays:
    """The points' own dtype decides which voxel they are in."""
    size, limits = np.array(voxel_size, points.dtype), np.array(coors_range, points.dtype)
    grid = np.floor((limits[3:] - limits[:3]) / size + 0.5)
    cells = np.floor((points[:, :3] - limits[:3]) / size)
    is_whole = np.isclose(grid * size, limits[3:] - limits[:3], rtol=4 * np.finfo(size.dtype).eps)
    cells = np.where(is_whole & (points[:, :3] < limits[3:]), np.minimum(cells, grid - 1), cells)
    on_grid = ((cells >= 0) & (cells < grid)).all(1)
    coors = np.where(on_grid[:, None], cells, -1).astype(np.int32)[:, ::-1]
    if -1 in (max_points, max_voxels):
        return coors
    members: dict[Any, list[Any]] = {}
    for p in np.flatnonzero(on_grid):
        members.setdefault(tuple(coors[p]), []).append(p)
    keys = list(members)[:max_voxels]
    if max_points is None:
        max_points = max((len(members[key]) for key in keys), default=0)
    voxels, counts = (
        np.zeros((len(keys), max_points, points.shape[1])),
        np.zeros(len(keys), np.int32),
    )
    for k, key in enumerate(keys):
        kept = members[key][:max_points]
        voxels[k, : len(kept)], counts[k] = points[kept], len(kept)
    return voxels, np.array(keys, np.int32).reshape(-1, 3), counts


def _voxels(coors: Array, keep_negative: bool | None) -> dict[Any, list[int]]:
    members: dict[Any, list[Any]] = {}
    for point, row in enumerate(coors.tolist()):
        if keep_negative or min(row, default=0) >= 0:
            members.setdefault(tuple(row), []).append(point)
    return dict(sorted(members.items()))


def dynamic_scatter(
    feats: Array, coors: Array, reduce_type: str = "max", keep_negative: Any = None
) -> Arrays:
    voxels, owners = _voxels(coors, keep_negative), np.full(len(feats), -1, np.int32)
    output = np.empty((len(voxels), feats.shape[1]))
    reduce = getattr(np, "mean" if reduce_type == "avg" else reduce_type)
    for voxel, members in enumerate(voxels.values()):
        output[voxel], owners[members] = reduce(feats[members], 0), voxel
    rows = np.array(list(voxels), np.int32).reshape(len(voxels), coors.shape[1])
    return output, rows, owners, np.array([*map(len, voxels.values())], np.int32)


def dynamic_scatter_backward(
    grad: Array, feats: Array, coors: Array, reduce_type: str = "max", keep_negative: Any = None
) -> Gradients:
    result = np.zeros(feats.shape)
    for row, members in zip(grad, _voxels(coors, keep_negative).values()):
        if reduce_type == "max":
            result[np.take(members, feats[members].argmax(0)), np.arange(len(row))] = row
        else:
            result[members] = row / (1 if reduce_type == "sum" else len(members))
    return [result]
