"""Every pair is measured. Distances are summed in the dtype that is given, axis by axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .types import Array, Arrays, Gradients, Shape


def _squares(queries: Array, points: Array) -> Array:
    gaps = queries[..., :, None, :] - points[..., None, :, :]
    return np.asarray(sum(gaps[..., axis] * gaps[..., axis] for axis in range(points.shape[-1])))


def _furthest(row_of: Any, usable: Array, count: int) -> list[Any]:
    picks, nearest = [], np.where(usable, np.inf, -np.inf)
    for _ in range(count):
        picks.append(nearest.argmax())
        nearest = np.fmin(nearest, row_of(picks[-1]))
    return picks


def furthest_point_sample(points: Array, num_points: int) -> Array:
    picks = np.empty((*points.shape[:-2], num_points), np.int32)
    for b in np.ndindex(points.shape[:-2]):
        usable: Any = np.isfinite(points[b]).all(1)
        picks[b] = _furthest(lambda i, p=points[b]: _squares(p[i, None], p)[0], usable, num_points)
    return picks


def furthest_point_sample_with_dist(distances: Array, num_points: int) -> Array:
    picks = np.empty((*distances.shape[:-2], num_points), np.int32)
    for b in np.ndindex(distances.shape[:-2]):
        picks[b] = _furthest(distances[b].__getitem__, ~np.isnan(np.diag(distances[b])), num_points)
    return picks


def _nearest(points: Array, queries: Array, k: int) -> Arrays:
    squares = _squares(queries, points)
    padding = np.full((*queries.shape[:-1], k), np.inf, squares.dtype)
    squares = np.concatenate([np.where(np.isnan(squares), np.inf, squares), padding], -1)
    order = squares.argsort(-1, kind="stable")[..., :k]
    squares = np.take_along_axis(squares, order, -1)
    return squares, np.where(squares < np.inf, order, 0).astype(np.int32)


def knn(points: Array, queries: Array, k: int) -> Arrays:
    squares, indices = _nearest(points, queries, k)
    return np.sqrt(squares), indices


def knn_backward(grad: Array, points: Array, queries: Array, k: int) -> Gradients:
    distances, indices = knn(points, queries, k)
    by_points, by_queries = np.zeros(points.shape), np.zeros(queries.shape)
    for slot in zip(*np.nonzero((distances > 0) & (distances < np.inf))):
        query, point = slot[:-1], (*slot[:-2], indices[slot])
        pull = grad[slot] * (queries[query] - points[point]) / distances[slot]
        by_queries[query] += pull
        by_points[point] -= pull
    return [by_points, by_queries]


def three_nn(target: Array, source: Array) -> Arrays:
    return knn(source, target, 3)


def three_nn_backward(grad: Array, target: Array, source: Array) -> Gradients:
    return knn_backward(grad, source, target, 3)[::-1]


def chamfer_distance(points1: Array, points2: Array) -> Arrays:
    (squares1, indices1), (squares2, indices2) = (
        _nearest(points2, points1, 1),
        _nearest(points1, points2, 1),
    )
    return tuple(array[..., 0] for array in (squares1, squares2, indices1, indices2))


def chamfer_distance_backward(grads: Any, points1: Array, points2: Array) -> Gradients:
    clouds, results = (points1, points2), [np.zeros(points1.shape), np.zeros(points2.shape)]
    outputs = chamfer_distance(points1, points2)
    for i, j in [(0, 1), (1, 0)]:
        for own in zip(*np.nonzero(outputs[i] < np.inf)):
            other = (*own[:-1], outputs[2 + i][own])
            pull = (
                0 if grads[i] is None else 2 * grads[i][own] * (clouds[i][own] - clouds[j][other])
            )
            results[i][own] += pull
            results[j][other] -= pull
    return results


def _hits(points: Array, centers: Array, radius: float, min_radius: float) -> list[Array]:
    inner, outer = np.square(np.array([min_radius, radius], points.dtype))
    rows = _squares(centers, points)
    return [np.flatnonzero((row == 0) | ((row >= inner) & (row < outer))) for row in rows]


def _padded(hits: Any, size: Any, shape: Shape) -> Arrays:
    size = max(map(len, hits), default=0) if size is None else size
    rows = [[*own, *[own[0] if len(own) else 0] * size][:size] for own in hits]
    counts = [min(len(own), size) for own in hits]
    return np.array(rows, np.int32).reshape(*shape, size), np.array(counts, np.int32).reshape(shape)


def ball_query(
    points: Array, centers: Array, radius: float, sample_num: Any, min_radius: float = 0
) -> Arrays:
    clouds = np.ndindex(points.shape[:-2])
    hits = [own for b in clouds for own in _hits(points[b], centers[b], radius, min_radius)]
    return _padded(hits, sample_num, centers.shape[:-1])


def stack_ball_query(
    points: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    radius: float,
    sample_num: Any,
    min_radius: float = 0,
) -> Arrays:
    clouds = zip(np.split(points, point_counts.cumsum()), np.split(centers, center_counts.cumsum()))
    hits = [own for pair in clouds for own in _hits(*pair, radius, min_radius)]
    return _padded(hits, sample_num, centers.shape[:-1])


def voxel_query(
    points: Array,
    centers: Array,
    center_coords: Array,
    point_indices: Array,
    radius: float,
    sample_num: int,
    max_range: Any,
) -> Arrays:
    hits, limit = [], np.square(points.dtype.type(radius))
    for squares, (batch, *cell) in zip(_squares(centers, points), center_coords):
        occupied = np.argwhere(point_indices[batch] >= 0)  # in row-major order
        near = occupied[(abs(occupied - cell) <= max_range).all(1)]
        hits.append([i for i in point_indices[batch][tuple(near.T)] if squares[i] <= limit])
    return _padded(hits, sample_num, centers.shape[:1])


def gather_points(features: Array, indices: Array) -> Array:
    output = np.empty(features.shape[:-1] + indices.shape[features.ndim - 2 :])
    for b in np.ndindex(features.shape[:-2]):
        output[b] = features[b][:, indices[b]]
    return output


def gather_points_backward(grad: Array, features: Array, indices: Array) -> Gradients:
    result = np.zeros(features.shape)
    for b in np.ndindex(features.shape[:-2]):
        for channel in range(features.shape[-2]):
            np.add.at(result[b][channel], indices[b], grad[b][channel])
    return [result]


def grouping_operation(features: Array, indices: Array) -> Array:
    return gather_points(features, indices)


def grouping_operation_backward(grad: Array, features: Array, indices: Array) -> Gradients:
    return gather_points_backward(grad, features, indices)


def three_interpolate(features: Array, indices: Array, weight: Array) -> Array:
    return (gather_points(features, indices) * weight[..., None, :, :]).sum(-1)


def three_interpolate_backward(
    grad: Array, features: Array, indices: Array, weight: Array
) -> Gradients:
    by_weight = (grad[..., None] * gather_points(features, indices)).sum(-3)
    spread = grad[..., None] * weight[..., None, :, :]
    return [*gather_points_backward(spread, features, indices), by_weight]


def _stacked_slots(indices: Array, feature_counts: Array, index_counts: Array) -> Iterator[Any]:
    for row, cloud in enumerate(np.repeat(np.arange(len(index_counts)), index_counts)):
        for slot, index in enumerate(indices[row]):
            if 0 <= index < feature_counts[cloud]:
                yield row, slot, feature_counts[:cloud].sum() + index


def stack_group_points(
    features: Array, indices: Array, feature_counts: Array, index_counts: Array
) -> Array:
    output = np.zeros((len(indices), features.shape[1], indices.shape[1]))
    for row, slot, point in _stacked_slots(indices, feature_counts, index_counts):
        output[row, :, slot] = features[point]
    return output


def stack_group_points_backward(grad: Array, features: Array, *arrays: Any) -> Gradients:
    result = np.zeros(features.shape)
    for row, slot, point in _stacked_slots(*arrays):
        result[point] += grad[row, :, slot]
    return [result]


def _weighed(
    scores: Array, points: Array, centers: Array, knn_idx: Array, aggregate: str
) -> Iterator[Any]:
    """For each slot: its place, neighbour, centre, differences, and each term's share."""
    for *b, p, k in np.ndindex(knn_idx.shape):
        slot, point, center = (*b, p, k), (*b, knn_idx[(*b, p, k)]), (*b, knn_idx[(*b, p, 0)])
        gaps = points[point] - centers[center]
        shares = np.ones(gaps.shape) / (len(gaps) if aggregate in ("avg", "mean") else 1)
        if aggregate == "max":
            shares = np.arange(len(gaps))[:, None] == (scores[slot][:, None] * gaps).argmax(0)
        yield slot, (*b, slice(None), p, k), point, center, gaps, shares


def assign_score_withk(
    scores: Array,
    point_features: Array,
    center_features: Array,
    knn_idx: Array,
    aggregate: str = "sum",
) -> Array:
    output = np.zeros((*scores.shape[:-3], point_features.shape[-1], *scores.shape[-3:-1]))
    for slot, place, _, _, gaps, shares in _weighed(
        scores, point_features, center_features, knn_idx, aggregate
    ):
        output[place] = np.where(shares, scores[slot][:, None] * shares * gaps, 0).sum(0)
    return output


def assign_score_withk_backward(
    grad: Array,
    scores: Array,
    points: Array,
    centers: Array,
    knn_idx: Array,
    aggregate: str = "sum",
) -> Gradients:
    results = [np.zeros(array.shape) for array in (scores, points, centers)]
    for slot, place, point, center, gaps, shares in _weighed(
        scores, points, centers, knn_idx, aggregate
    ):
        results[0][slot] = (shares * gaps) @ grad[place]
        by_gaps = shares * np.outer(scores[slot], grad[place])
        results[1][point] += by_gaps
        results[2][center] -= by_gaps
    return results
