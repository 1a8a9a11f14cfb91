"""`ties="any"` accepts every order of ties, and nothing else."""

import numpy as np
import pytest

import opsc
from opsc.testing import cases, check

SUPPRESSIONS = [
    "nms",
    "soft_nms",
    "nms_match",
    "nms_rotated",
    "nms3d",
    "nms3d_normal",
    "nms_quadri",
]


def last_first(name):
    """The operator on its items in reverse, so that the higher index wins a tie."""
    operator = getattr(opsc, name)

    def suppress(boxes, scores, *args, labels=None, **kwargs):
        labels = None if labels is None else labels[::-1]
        found = operator(boxes[::-1], scores[::-1], *args, labels=labels, **kwargs)
        if name == "soft_nms":
            return len(boxes) - 1 - found[0], found[1]
        return len(boxes) - 1 - found[:: -1 if name == "nms_match" else 1]

    def search(points, queries, k):
        distances, indices = opsc.knn(points[:, ::-1], queries, k)
        return distances, points.shape[1] - 1 - indices

    def chamfer(first, second):
        found = [search(*clouds, 1) for clouds in [(second, first), (first, second)]]
        return *(d[..., 0] ** 2 for d, _ in found), *(i[..., 0] for _, i in found)

    def sample(given, count):
        order = np.r_[0, given.shape[1] - 1 : 0 : -1]
        moved = given[:, order][..., order] if name.endswith("dist") else given[:, order]
        return order[operator(moved, count)]

    return {
        "knn": search,
        "three_nn": lambda target, source: search(source, target, 3),
        "chamfer_distance": chamfer,
        "furthest_point_sample": sample,
        "furthest_point_sample_with_dist": sample,
    }.get(name, suppress)


SEARCHES = ["knn", "three_nn", "chamfer_distance", "furthest_point_sample"]
NAMES = [*SUPPRESSIONS, *SEARCHES, "furthest_point_sample_with_dist"]


def with_ties(operator):
    return [case for case in cases(operator) if case.name.startswith(("tied", "identical", "rep"))]


@pytest.mark.parametrize("name", NAMES)
def test_another_order_passes_only_if_asked(name):
    operator = getattr(opsc, name)
    backward = getattr(opsc, f"{name}_backward", None)
    small = [case for case in cases(operator) if not case.name[0].isdigit()]
    check(last_first(name), operator, backward=backward, cases=small, ties="any")
    with pytest.raises(AssertionError, match="the result"):
        check(last_first(name), operator, cases=with_ties(operator))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda indices: indices + 1,
        lambda indices: indices - 1000,
        lambda indices: indices + 0.5,
        lambda indices: indices[..., :-1],
        lambda indices: indices[None],
        lambda indices: np.repeat(indices[..., :1], indices.shape[-1], -1),
    ],
    ids=["the next", "out of range", "no integer", "too few", "another rank", "one for all"],
)
def test_other_indices_still_fail(name, spoil):
    def candidate(*args, **kwargs):
        found = last_first(name)(*args, **kwargs)
        parts = found if isinstance(found, tuple) else [found]
        return tuple(spoil(part) if part.dtype.kind == "i" else part for part in parts)

    operator = getattr(opsc, name)
    with pytest.raises(AssertionError, match=r"result\b.* (is|has shape) "):
        check(candidate, operator, cases=with_ties(operator)[:1], ties="any")


def test_a_neighbour_may_not_come_twice():
    points, queries = np.array([[[1.0], [-1.0], [5.0]]]), np.zeros((1, 1, 1))
    case = type("Case", (), {"name": "two", "args": (points, queries, 2), "kwargs": {}})
    check(lambda *_: ([[[1.0, 1.0]]], [[[1, 0]]]), opsc.knn, cases=[case], ties="any")
    for twice in (0, 1):
        found = [[[1.0, 1.0]]], [[[twice, twice]]]
        with pytest.raises(AssertionError, match="indices is"):
            check(lambda *_, found=found: found, opsc.knn, cases=[case], ties="any")


def test_the_gradient_of_equal_maxima_may_go_to_another():
    def backward(grad, features, neighbours, **options):
        return opsc.sparse_max_pool_backward(grad, features, neighbours[::-1], **options)

    check(opsc.sparse_max_pool, opsc.sparse_max_pool, backward=backward, ties="any")
    with pytest.raises(AssertionError, match="'tied maxima': the gradient"):
        check(opsc.sparse_max_pool, opsc.sparse_max_pool, backward=backward)
