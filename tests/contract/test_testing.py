"""opsc.testing: its references, and the arguments and messages of `check`."""

import inspect
import itertools
import re
import types

import clipping
import numpy as np
import pytest
from cases import ROOT, as_tuple, assert_matches
from records import CASES, DESCRIPTIONS, ONE_EACH

import opsc
from opsc import _opsc
from opsc.testing import _references, cases, check, reference

every_operator = pytest.mark.parametrize("entry", DESCRIPTIONS.values(), ids=DESCRIPTIONS)


def small_cases(operator):
    return list(itertools.takewhile(lambda case: case.name != "distinct sizes", cases(operator)))


@every_operator
def test_cases_are_named_small_and_repeatable(entry):
    first, again = cases(entry.function), cases(entry.function)
    names = [case.name for case in first]
    assert len(set(names)) == len(names) >= 3 and "empty input" in names
    for one, other in zip(first, again):
        for a, b in zip(one.args, other.args):
            np.testing.assert_array_equal(a, b)
            assert np.size(a) < 100_000 and not (
                isinstance(a, np.ndarray) and np.shares_memory(a, b)
            )


@every_operator
def test_references_have_the_signatures_and_leave_the_extension_alone(entry, monkeypatch):
    for name, value in vars(_opsc).copy().items():
        if callable(value) and not name.startswith(("get_", "set_", "_")):
            monkeypatch.delattr(_opsc, name)
    for function in filter(None, [entry.function, entry.backward]):
        assert inspect.signature(reference(function)) == inspect.signature(function)
        assert "def " in inspect.getsource(reference(function))
    backward = entry.backward and reference(entry.backward)
    chosen = small_cases(entry.function)[:2]
    check(reference(entry.function), entry.function, backward=backward, cases=chosen)


@every_operator
def test_each_operator_passes_in_float16_with_any_ties(entry):
    options = {"backward": entry.backward, "dtype": np.float16, "ties": "any"}
    check(entry.function, entry.function, cases=small_cases(entry.function), **options)


@pytest.mark.parametrize(
    "case", [*ONE_EACH, *(c for c in CASES if c.label == "distinct sizes")], ids=repr
)
def test_references_take_what_the_operators_take(case):
    """Lists, every default by name, and a scalar gradient."""
    entry = DESCRIPTIONS[case.name]
    bound = entry.signature.bind(**case.arrays, **case.options)
    bound.apply_defaults()
    given = bound.arguments | {key: a.tolist() for key, a in case.arrays.items() if a.size}
    expected = as_tuple(entry.function(**case.arrays, **case.options))
    assert_matches(as_tuple(reference(entry.function)(**given)), expected, np.float64)
    if entry.backward and case.record.backward_takes_inputs:
        given.pop("out", None)
        ours, theirs = (
            as_tuple(f(2.0, **given)) for f in (reference(entry.backward), entry.backward)
        )
        assert [g is None for g in ours] == [g is None for g in theirs]
        pair = [[g for g in side if g is not None] for side in (ours, theirs)]
        assert_matches(*pair, np.float64, cancelling=1000)


@pytest.mark.parametrize("kind", ["iou", "iof", "area", "log", "square", "giou", "diou"])
def test_the_reference_for_boxes_equals_clipping_at_60_digits(kind):
    chosen = [*small_cases(opsc.diff_iou_rotated_2d), *small_cases(opsc.diff_iou_rotated_3d)]
    for case in chosen:
        pairs = [boxes.reshape(-1, boxes.shape[-1]) for boxes in case.args]
        found = _references.rotated_iou_loss(*pairs, kind, **case.kwargs)
        exact = [clipping.measure(*pair, kind, **case.kwargs) for pair in zip(*pairs)]
        np.testing.assert_allclose(found, exact, rtol=1e-13, atol=1e-15)
        gradients = _references.rotated_iou_loss_backward(
            np.ones(len(found)), *pairs, kind, **case.kwargs
        )
        for row, pair in zip(np.hstack(gradients), zip(*pairs)):
            sides = clipping.one_sided_slopes(*pair, kind, **case.kwargs)
            np.testing.assert_allclose(row, np.mean(sides, 1), atol=1e-12)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda distances, indices: 1 / 0, "raised ZeroDivisionError"),
        (lambda distances, indices: (distances * np.nan, indices), "distances is nan"),
        (lambda distances, indices: (distances[:1], indices), "distances has shape"),
        (lambda distances, indices: distances, "indices is missing"),
        (lambda distances, indices: None, "distances is missing"),
        (lambda distances, indices: (distances, indices, indices), "got 3 arrays"),
        (lambda distances, indices: (distances, indices + 0.5), "indices is"),
        (lambda distances, indices: (distances + 0j, indices), "real numbers"),
        (lambda distances, indices: (distances * (1 + 1e-6), indices), "distances is"),
        (lambda distances, indices: (np.float32(distances * 1.001), indices), "distances is"),
    ],
)
def test_a_result_of_the_wrong_kind_is_an_assertion_error(spoil, message):
    with pytest.raises(AssertionError, match=f"case 'usual'.*{message}"):
        check(lambda *args: spoil(*opsc.knn(*args)), opsc.knn)


def test_the_candidate_gets_copies_and_may_return_a_list():
    def destructive(points, queries, k):
        result = list(opsc.knn(points, queries, k))
        points[...] = np.nan
        return result

    case = types.SimpleNamespace(name="mine", args=(np.eye(3, dtype="f4"),) * 2, kwargs={"k": 2})
    check(destructive, opsc.knn, cases=[case, case])
    np.testing.assert_array_equal(case.args[0], np.eye(3))


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(ValueError, match="cases must not be empty"):
        check(opsc.nms, opsc.nms, cases=[])
    with pytest.raises(TypeError, match="has no gradient"):
        check(opsc.nms, opsc.nms, backward=opsc.nms)
    with pytest.raises(TypeError, match="backward="):
        check(opsc.psa_mask_backward, opsc.psa_mask_backward)
    with pytest.raises(TypeError, match="operator must be one of opsc's"):
        check(opsc.nms, max)
    with pytest.raises(TypeError, match="wrt needs backward="):
        check(opsc.knn, opsc.knn, wrt="points")


@pytest.mark.parametrize(
    "option",
    [
        {"framework": "jax"},
        {"device": "cuda"},
        {"dtype": "bfloat16"},
        {"dtype": np.int32},
        {"tolerance": 0},
        {"tolerance": np.inf},
        {"ties": True},
        {"wrt": "k"},
    ],
    ids=str,
)
def test_bad_options_name_the_argument(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} "):
        check(opsc.knn, opsc.knn, backward=opsc.knn_backward, **option)


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 1e-8),
        ({"dtype": "float32"}, 2e-4),
        ({"dtype": "float16"}, 1e-2),
        ({"tolerance": 0.1}, 0.1),
    ],
)
def test_the_tolerances(options, share):
    def scaled(by):
        return lambda *args: np.float64(opsc.gather_points(*args)) * (1 + by * share)

    check(scaled(1), opsc.gather_points, **options)
    with pytest.raises(AssertionError, match="the result is"):
        check(scaled(1.2), opsc.gather_points, **options)


def test_only_the_named_gradients_are_checked():
    def backward(*args):
        return opsc.knn_backward(*args)[0], None

    check(opsc.knn, opsc.knn, backward=backward, wrt="points")
    with pytest.raises(AssertionError, match="the gradient of queries is missing"):
        check(opsc.knn, opsc.knn, backward=backward)


def test_float32_clouds_whose_ties_come_from_rounding(random):
    clouds = np.float32(0.7) * np.float32(random.integers(0, 9, (2, 1, 200, 3)))
    case = types.SimpleNamespace(name="lattice", args=(clouds[0], clouds[1] + 0.35), kwargs={})
    operator = opsc.chamfer_distance
    check(operator, operator, backward=opsc.chamfer_distance_backward, cases=[case])


def test_a_nan_outside_a_precise_roi_stays_there():
    image = np.ones((1, 1, 4, 4))
    image[..., 3, 3] = np.nan
    assert reference(opsc.prroi_pool)(image, [[0, 0, 0, 2, 2]], 1) == 1


def test_the_reference_fills_out_and_takes_an_empty_list():
    out = np.zeros((1, 1, 1, 1))
    assert reference(opsc.psa_mask)([[[[3]]]], 0, 1, out=out) is out and out.item() == 3
    assert reference(opsc.bbox_overlaps)([], [[0, 0, 1, 1]]).shape == (0, 1)


@pytest.mark.native
def test_the_documented_pytest_file_fails_and_then_passes(python, tmp_path):
    pytest.importorskip("torch")
    blocks = dict(
        re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/checking.md").read_text())[:3]
    )
    (tmp_path / "test_chamfer.py").write_text(blocks["python"])
    script = "import pytest; pytest.main(['-q', 'test_chamfer.py'])"
    printed = python("-c", script)
    assert all(line in printed for line in blocks["text"].splitlines()), printed
    wrong, right = (line[1:] for line in blocks["diff"].splitlines())
    (tmp_path / "test_chamfer.py").write_text(blocks["python"].replace(wrong, right))
    assert "8 passed" in python("-c", script)
