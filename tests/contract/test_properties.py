"""Random shapes, options, strides and awkward values give the reference's result."""

import pytest
from cases import Case, any_case, assert_agrees, assert_matches
from draw import Draw, every_kernel
from hypothesis import given
from hypothesis import strategies as st
from records import RECORDS

MOST_LANES = 16
every_record = pytest.mark.parametrize("record", RECORDS.values(), ids=repr)


@every_record
@given(st.data())
def test_any_call(record, data):
    draw = Draw(data)
    case = any_case(record, draw)
    dtype, layout = draw.machine()
    grad = layout(case.grad.astype(dtype)) if case.differentiable else None
    actual = case.run({key: layout(array) for key, array in case.inputs(dtype).items()}, grad)
    assert_agrees(case, actual, dtype)


@every_record
def test_every_length_of_tail(record, random):
    """Up to two whole vectors of the widest instruction set, and one element more."""
    for length in range(1, 2 * MOST_LANES + 2):
        case = Case(record, *record.tail(random, length))
        for dtype in every_kernel():
            actual = case.run(case.inputs(dtype))
            assert_matches(actual, case.expected_in(dtype), dtype, cancelling=1)
