"""Errors are short, and speak of what was passed."""

import re

import numpy as np
import pytest
from cases import as_tuple, assert_same_bits
from records import CASES, ONE_EACH

import opsc
from opsc._core.registry import DESCRIPTIONS

LARGE = [np.ones((300, 3)), [np.ones(900)] * 9, [[0.5] * 99] * 99, "long " * 999, 10**5000]


@pytest.mark.parametrize("case", ONE_EACH, ids=repr)
def test_a_large_value_gets_a_short_message(case):
    entry = DESCRIPTIONS[case.name]
    for key in set(entry.signature.parameters) - set(entry.operator.inputs):
        for bad in LARGE:
            with pytest.raises((TypeError, ValueError), match=key) as error:
                case.function(**case.arrays, **case.options | {key: bad})
            assert len(str(error.value)) < 300 and "\n" not in str(error.value)


def test_arguments_in_mmcvs_order():
    cloud = np.ones((300, 3))
    with pytest.raises(ValueError, match=r"k must be .*, got an array of shape \(300, 3\)$"):
        opsc.knn(3, cloud, cloud)
    with pytest.raises(TypeError, match=r"got an array of shape \(300, 3\)$"):
        opsc.vjp(cloud, opsc.knn)


@pytest.mark.parametrize("case", ONE_EACH, ids=repr)
@pytest.mark.parametrize("shape", [(2, 0), (0,), (2, 3, 0)])
def test_only_shapes_that_were_passed_are_quoted(case, shape):
    for key, array in case.arrays.items():
        try:
            case.function(**case.arrays | {key: np.ones(shape, array.dtype)}, **case.options)
        except ValueError as error:
            if quoted := re.fullmatch(rf"{key} must have shape .*, got (.*)", str(error)):
                assert quoted[1] == str(shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: opsc.convex_iou(np.ones((2, 0)), np.ones((1, 8))), "got (2, 0)"),
        (lambda: opsc.sigmoid_focal_loss(np.ones((1, 3)), [4]), "must hold indices up to 3, got 4"),
        (lambda: opsc.gather_points(np.ones((1, 0)), [0]), "indices must be empty, as there is"),
        (lambda: opsc.gather_points(np.ones((1, 1)), [0, 1]), "indices equal to 0, got 1"),
        (lambda: opsc.gather_points(np.ones((1, 5)), [-2, 1]), "indices from 0 to 4, got -2"),
    ],
)
def test_wording(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if {"avg", "mean"} & {*map(str, case.options.values())}],
    ids=repr,
)
def test_avg_and_mean_are_one(case):
    swapped = {
        key: {"avg": "mean", "mean": "avg"}.get(str(value), value)
        for key, value in case.options.items()
    }
    results = [as_tuple(case.function(**case.arrays, **o)) for o in (swapped, case.options)]
    assert_same_bits(*results)
