"""A kept tree gives what measuring every pair gives."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import ROOT, assert_same_bits
from draw import every_kernel
from records import RECORDS

import opsc
from opsc import _opsc


def brute_within(points, queries, radius):
    with np.errstate(all="ignore"):
        squares = sum((queries[:, None, d] - points[:, d]) ** 2 for d in range(points.shape[1]))
        hits = (squares < points.dtype.type(radius) ** 2) | (squares == 0)
    return np.append(0, hits.sum(1).cumsum()).astype(np.int64), hits.nonzero()[1].astype(np.int32)


def first_clouds(case, dtype):
    return [a[(0,) * (a.ndim - 2)] for a in case.inputs(dtype).values()]


@pytest.mark.parametrize(
    "case", [c for c in RECORDS["knn"].cases if 0 not in c.arrays["points"].shape[:-2]], ids=repr
)
def test_searches_equal_those_of_one_call(case):
    for dtype in every_kernel():
        points, queries = first_clouds(case, dtype)
        tree = opsc.PointTree(points)
        assert_same_bits(
            tree.knn(queries, **case.options), opsc.knn(points, queries, **case.options)
        )
        for radius in (0, 0.5, 1, 2.5, np.inf):
            assert_same_bits(tree.within(queries, radius), brute_within(points, queries, radius))


@pytest.mark.parametrize("axes", [1, 2, 3, 5])
def test_a_large_cloud_with_ties_and_gaps(axes, random):
    points = random.integers(0, 12, (9000, axes)).astype(np.float32)
    points[::97, 0], points[::89, -1] = np.nan, np.inf
    tree, queries = opsc.PointTree(points), points[:200]
    assert_same_bits(tree.within(queries, 2), brute_within(points, queries, 2))
    assert_same_bits(tree.knn(queries, 150), opsc.knn(points, queries, 150))


@pytest.mark.parametrize("of_points", ["f2", "f4", ">f4", "f8", "i4"])
@pytest.mark.parametrize("of_queries", ["f2", "f4", ">f8", "u1"])
def test_dtypes_promote_as_in_knn(of_points, of_queries, random):
    points, queries = (
        (9 * random.random((50, 3))).astype(dtype) for dtype in (of_points, of_queries)
    )
    assert_same_bits(opsc.PointTree(points).knn(queries, 3), opsc.knn(points, queries, 3))


def test_it_keeps_a_copy_that_cannot_be_changed(random):
    points = random.random((300, 3), np.float32)
    tree, expected = opsc.PointTree(points), opsc.knn(points, [[0.5] * 3], 4)
    points[:] = 0
    assert_same_bits(tree.knn([[0.5] * 3], 4), expected)  # which builds a float64 tree only now
    with pytest.raises(ValueError):
        tree.points.flags.writeable = True


def test_copies_and_the_pickle_of_release_0_3():
    tree = opsc.PointTree([[0.0], [3.0]])
    assert b"opsc\nPointTree" in pickle.dumps(tree, 0)
    stored = b"copsc\nPointTree\n(((F0.0\nl(F3.0\nlltR."
    for other in (copy.deepcopy(tree), pickle.loads(pickle.dumps(tree)), pickle.loads(stored)):
        assert_same_bits(other.knn([[2.0]], 2), tree.knn([[2.0]], 2))


def test_many_threads_search_one_tree(random):
    points, queries = random.random((5000, 3), np.float32), random.random((32, 200, 3))
    tree = opsc.PointTree(points)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda own: (*tree.knn(own, 5), *tree.within(own, 0.1)), queries))
    wide = points.astype(np.float64)
    for own, results in zip(queries, found):
        assert_same_bits(results, (*opsc.knn(points, own, 5), *brute_within(wide, own, 0.1)))


def test_no_points_and_no_queries():
    tree = opsc.PointTree(np.empty((0, 2)))
    assert [part.tolist() for part in tree.knn([[0, 0]], 1)] == [[[np.inf]], [[0]]]
    assert [part.tolist() for part in tree.within([[0, 0]], 9)] == [[0, 0], []]
    assert [part.tolist() for part in tree.within([], 9)] == [[0], []]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tree: opsc.PointTree(np.ones((2, 5, 3))), r"points must have shape \(P, D\)"),
        (lambda tree: opsc.PointTree(np.ones((5, 0))), "points must have coordinates"),
        (lambda tree: tree.knn([[0, 0]], 1), r"queries must have shape \(M, 3\)"),
        (lambda tree: tree.within([0, 0, 0], 1), r"queries must have shape \(M, 3\)"),
        (lambda tree: tree.knn([[0, 0, 0]], 0), "k must be"),
        (lambda tree: tree.within([[0, 0, 0]], -1), "radius must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(opsc.PointTree(np.ones((5, 3))))


def test_the_compiled_module_keeps_within_its_buffers(random):
    points, counts = random.random((200, 3)), np.empty(200, np.int32)
    tree, memory = _opsc.tree_plant(points), np.full(70, -7, np.int32)
    starts = random.choice([-(2**62), -1, 0, 3, 49, 51, 2**62], 201)
    _opsc.tree_within(tree, points, 9.0, counts, starts, memory[10:60])
    assert np.all(memory[:10] == -7) and np.all(memory[60:] == -7) and memory.max() >= 0
    for arguments in [
        (None, points, 1.0, counts, None, None),
        (tree, points.astype(np.float32), 1.0, counts, None, None),
        (tree, points[:, :2], 1.0, counts, None, None),
        (tree, points, 1.0, counts, starts[1:], memory),
        (tree, points, 1.0, counts, None, memory),
        (tree, points, 1.0, counts, starts[:0], None),
    ]:
        with pytest.raises((TypeError, ValueError)):
            _opsc.tree_within(*arguments)
    for limit in range(0, 12_000, 500):
        _opsc.set_scratch_limit(limit)
        with pytest.raises(MemoryError):
            opsc.PointTree(points)


def test_the_recipe_for_icp_aligns_the_kitti_frame(data):
    page = (ROOT / "docs/recipes.md").read_text("utf-8").partition("## Aligning")[2]
    names = {}
    exec(page.partition("```python")[2].partition("```")[0], names)
    frame = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)[:, :3]
    cos, sin = np.cos(np.radians(2)), np.sin(np.radians(2))
    turn, move = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), [0.4, 0.3, 0]
    source = (frame[::10] - move) @ turn
    rotation, shift = names["icp"](source, frame)
    assert np.abs(source @ rotation.T + shift - frame[::10]).max() < 1e-3
