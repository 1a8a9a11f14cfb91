"""The right results when ties go the candidate's way.

A function here has the name of its operator. It takes the arguments by name, the candidate's
results and the reference's, which have the same count and ranks, and the tolerance for floats.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import opsc
from opsc._core.checks import Array
from opsc.testing._reference import reference

Results: TypeAlias = Sequence[Array]
Rule: TypeAlias = Callable[[dict[str, Any], Results, Results, float], Results]


def _as_near(points: Array, queries: Array, found: Array, wanted: Array, tolerance: float) -> Array:
    """Indices (..., queries, k), each the candidate's if it is as far away and no repeat."""
    if found.shape != wanted.shape or not points.shape[-2]:
        return found if found.shape == wanted.shape else wanted
    known = found.astype(np.int64).clip(0, points.shape[-2] - 1)
    gaps = np.subtract(queries[..., None, :], points[..., None, :, :], dtype=np.float64)
    distances = np.linalg.norm(gaps, axis=-1)
    ours, theirs = (np.take_along_axis(distances, indices, -1) for indices in (wanted, known))
    is_repeat = np.tril(found[..., None] == found[..., None, :], -1).any(-1)
    is_tie = (known == found) & ~is_repeat & (abs(theirs - ours) <= tolerance * ours)
    is_padding = np.arange(found.shape[-1]) >= np.isfinite(distances).sum(-1, keepdims=True)
    return np.where(is_tie | is_padding, found, np.where(is_repeat & (found == wanted), -1, wanted))


def _nearest(
    points: str, queries: str, given: dict[str, Any], found: Results, wanted: Results, error: float
) -> Results:
    return wanted[0], _as_near(given[points], given[queries], found[1], wanted[1], error)


def _chamfer(given: dict[str, Any], found: Results, wanted: Results, error: float) -> Results:
    first, second = given["points1"], given["points2"]
    indices = [
        _as_near(*clouds, found[i][..., None], wanted[i][..., None], error)[..., 0]
        for i, clouds in [(2, (second, first)), (3, (first, second))]
    ]
    return *wanted[:2], *indices


def _furthest(given: dict[str, Any], found: Results, wanted: Results, error: float) -> Results:
    """After the first pick, each is the candidate's if no point is further from the earlier."""
    picks, squares = wanted[0].copy(), given.get("distances")
    if found[0].shape != picks.shape:
        return wanted
    for b in np.ndindex(picks.shape[:-1]):
        nearest = np.inf
        for step, theirs in enumerate(found[0][b][1:].astype(np.int64), 1):
            last = picks[b][step - 1]
            if squares is None:
                row = np.square(given["points"][b] - given["points"][b][last], dtype=float).sum(1)
            else:
                row = squares[b][last]
            nearest = np.minimum(nearest, row)
            is_tie = 0 <= theirs < len(row) and nearest[theirs] >= (1 - error) * nearest.max()
            picks[b][step] = theirs if is_tie else nearest.argmax()
    return (picks,)


def _in_order(name: str, given: dict[str, Any], first: Array) -> tuple[Array, Any]:
    """Runs the reference with these boxes first, so that they win their ties."""
    everyone = range(len(given["scores"]))
    known = [i for i in first.astype(np.int64).tolist() if i in everyone]
    order = np.array(list(dict.fromkeys([*known, *everyone])), np.int64)
    moved = {key: value[order] for key, value in given.items() if isinstance(value, np.ndarray)}
    return order, reference(getattr(opsc, name))(**given | moved)


def _kept(name: str, given: dict[str, Any], found: Results, wanted: Results, _: float) -> Results:
    order, results = _in_order(name, given, found[0])
    keep, *scores = results if isinstance(results, tuple) else (results,)
    return order[keep], *scores


def _leaders(given: dict[str, Any], found: Results, wanted: Results, _: float) -> Results:
    """A box may follow any leader that suppresses it and has its best leader's score."""
    (theirs,), scores, labels = found, given["scores"], given.get("labels")
    if theirs.shape != scores.shape:
        return wanted
    order, places = _in_order("nms_match", given, np.unique(theirs))
    ours, known = order[places][order.argsort()], theirs.astype(np.int64).clip(0, len(scores) - 1)
    boxes, offset = given["boxes"], given.get("offset", 0)
    overlaps = reference(opsc.bbox_overlaps)(boxes, boxes[known], aligned=True, offset=offset)
    is_tie = (ours[known] == known) & (scores[known] == scores[ours])
    is_tie &= (overlaps >= given["iou_threshold"]) & (ours != np.arange(len(ours)))
    return (np.where(is_tie & (labels is None or labels[known] == labels), known, ours),)


_SUPPRESSIONS = "nms", "soft_nms", "nms_rotated", "nms_quadri", "nms3d", "nms3d_normal"
RULES: dict[str, Rule] = {
    "knn": partial(_nearest, "points", "queries"),
    "three_nn": partial(_nearest, "source", "target"),
    "chamfer_distance": _chamfer,
    "furthest_point_sample": _furthest,
    "furthest_point_sample_with_dist": _furthest,
    "nms_match": _leaders,
    **{name: partial(_kept, name) for name in _SUPPRESSIONS},
}
