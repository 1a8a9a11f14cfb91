"""Every pair is measured. Distances are summed in the dtype that is given, axis by axis."""

import numpy as np

__all__ = [
    "assign_score_withk",
    "assign_score_withk_backward",
    "ball_query",
    "chamfer_distance",
    "chamfer_distance_backward",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "gather_points",
    "gather_points_backward",
    "grouping_operation",
    "grouping_operation_backward",
    "knn",
    "stack_ball_query",
    "stack_group_points",
    "stack_group_points_backward",
    "three_interpolate",
    "three_interpolate_backward",
    "three_nn",
]


def _squares(queries, points):
    gaps = queries[..., :, None, :] - points[..., None, :, :]
    return sum(gaps[..., axis] * gaps[..., axis] for axis in range(points.shape[-1]))


def _furthest(row_of, usable, count):
    picks, nearest = [], np.where(usable, np.inf, -np.inf)
    for _ in range(count):
        picks.append(nearest.argmax())
        nearest = np.fmin(nearest, row_of(picks[-1]))
    return picks


def furthest_point_sample(points, num_points):
    picks = np.empty((*points.shape[:-2], num_points), np.int32)
    for b in np.ndindex(points.shape[:-2]):
        usable = np.isfinite(points[b]).all(1)
        picks[b] = _furthest(lambda i, p=points[b]: _squares(p[i, None], p)[0], usable, num_points)
    return picks


def furthest_point_sample_with_dist(distances, num_points):
    picks = np.empty((*distances.shape[:-2], num_points), np.int32)
    for b in np.ndindex(distances.shape[:-2]):
        picks[b] = _furthest(distances[b].__getitem__, ~np.isnan(np.diag(distances[b])), num_points)
    return picks


def _nearest(points, queries, k):
    squares = _squares(queries, points)
    padding = np.full((*queries.shape[:-1], k), np.inf, squares.dtype)
    squares = np.concatenate([np.where(np.isnan(squares), np.inf, squares), padding], -1)
    order = squares.argsort(-1, kind="stable")[..., :k]
    squares = np.take_along_axis(squares, order, -1)
    return squares, np.where(squares < np.inf, order, 0).astype(np.int32)


def knn(points, queries, k):
    squares, indices = _nearest(points, queries, k)
    return np.sqrt(squares), indices


def three_nn(target, source):
    return knn(source, target, 3)


def chamfer_distance(points1, points2):
    (squares1, indices1), (squares2, indices2) = (
        _nearest(points2, points1, 1),
        _nearest(points1, points2, 1),
    )
    return [array[..., 0] for array in (squares1, squares2, indices1, indices2)]


def chamfer_distance_backward(grad, points1, points2):
    """Of the first output."""
    squares, _, indices, _ = chamfer_distance(points1, points2)
    grad1, grad2 = np.zeros(points1.shape), np.zeros(points2.shape)
    for own in zip(*np.nonzero(squares < np.inf)):
        other = (*own[:-1], indices[own])
        grad1[own] = 2 * grad[own] * (points1[own] - points2[other])
        grad2[other] -= grad1[own]
    return [grad1, grad2]


def _hits(points, centers, radius, min_radius):
    inner, outer = np.square(np.array([min_radius, radius], points.dtype))
    rows = _squares(centers, points)
    return [np.flatnonzero((row == 0) | ((row >= inner) & (row < outer))) for row in rows]


def _padded(hits, size, shape):
    size = max(map(len, hits), default=0) if size is None else size
    rows = [[*own, *[own[0] if len(own) else 0] * size][:size] for own in hits]
    counts = [min(len(own), size) for own in hits]
    return np.array(rows, np.int32).reshape(*shape, size), np.array(counts, np.int32).reshape(shape)


def ball_query(points, centers, radius, sample_num, min_radius=0):
    clouds = np.ndindex(points.shape[:-2])
    hits = [own for b in clouds for own in _hits(points[b], centers[b], radius, min_radius)]
    return _padded(hits, sample_num, centers.shape[:-1])


def stack_ball_query(
    points, centers, point_counts, center_counts, radius, sample_num, min_radius=0
):
    clouds = zip(np.split(points, point_counts.cumsum()), np.split(centers, center_counts.cumsum()))
    hits = [own for pair in clouds for own in _hits(*pair, radius, min_radius)]
    return _padded(hits, sample_num, centers.shape[:-1])


def gather_points(features, indices):
    output = np.empty(features.shape[:-1] + indices.shape[features.ndim - 2 :])
    for b in np.ndindex(features.shape[:-2]):
        output[b] = features[b][:, indices[b]]
    return output


def gather_points_backward(grad, features, indices):
    result = np.zeros(features.shape)
    for b in np.ndindex(features.shape[:-2]):
        np.add.at(result[b], (slice(None), indices[b]), grad[b])
    return [result]


grouping_operation, grouping_operation_backward = gather_points, gather_points_backward


def three_interpolate(features, indices, weight):
    return (gather_points(features, indices) * weight[..., None, :, :]).sum(-1)


def three_interpolate_backward(grad, features, indices, weight):
    return gather_points_backward(grad[..., None] * weight[..., None, :, :], features, indices)


def _stacked_slots(indices, feature_counts, index_counts):
    for row, cloud in enumerate(np.repeat(np.arange(len(index_counts)), index_counts)):
        for slot, index in enumerate(indices[row]):
            if 0 <= index < feature_counts[cloud]:
                yield row, slot, feature_counts[:cloud].sum() + index


def stack_group_points(features, indices, feature_counts, index_counts):
    output = np.zeros((len(indices), features.shape[1], indices.shape[1]))
    for row, slot, point in _stacked_slots(indices, feature_counts, index_counts):
        output[row, :, slot] = features[point]
    return output


def stack_group_points_backward(grad, features, *arrays):
    result = np.zeros(features.shape)
    for row, slot, point in _stacked_slots(*arrays):
        result[point] += grad[row, :, slot]
    return [result]


def _weighed(scores, points, centers, knn_idx, aggregate):
    """For each slot: its place, neighbour, centre, differences, and each term's share."""
    for *b, p, k in np.ndindex(knn_idx.shape):
        slot, point, center = (*b, p, k), (*b, knn_idx[(*b, p, k)]), (*b, knn_idx[(*b, p, 0)])
        gaps = points[point] - centers[center]
        shares = np.ones(gaps.shape) / (len(gaps) if aggregate == "avg" else 1)
        if aggregate == "max":
            shares = np.arange(len(gaps))[:, None] == (scores[slot][:, None] * gaps).argmax(0)
        yield slot, (*b, slice(None), p, k), point, center, gaps, shares


def assign_score_withk(scores, point_features, center_features, knn_idx, aggregate="sum"):
    output = np.zeros((*scores.shape[:-3], point_features.shape[-1], *scores.shape[-3:-1]))
    for slot, place, _, _, gaps, shares in _weighed(
        scores, point_features, center_features, knn_idx, aggregate
    ):
        output[place] = scores[slot] @ (shares * gaps)
    return output


def assign_score_withk_backward(grad, scores, points, centers, knn_idx, aggregate="sum"):
    results = [np.zeros(array.shape) for array in (scores, points, centers)]
    for slot, place, point, center, gaps, shares in _weighed(
        scores, points, centers, knn_idx, aggregate
    ):
        results[0][slot] = (shares * gaps) @ grad[place]
        results[1][point] += shares * np.outer(scores[slot], grad[place])
        results[2][center] -= shares * np.outer(scores[slot], grad[place])
    return results
