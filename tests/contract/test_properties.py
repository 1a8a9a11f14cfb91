"""Random shapes, options, strides and awkward values give the reference's result."""

import numpy as np
import pytest
from cases import Case, assert_matches, without_infinities
from draw import Draw
from hypothesis import given
from hypothesis import strategies as st
from records import RECORDS

from opsc import _runtime

MOST_LANES = 16
every_record = pytest.mark.parametrize("record", RECORDS.values(), ids=repr)


@every_record
@given(st.data())
def test_any_call(record, data):
    draw = Draw(data)
    case = Case(record, *record.generate(draw))
    dtype, layout = draw.machine()
    grad = layout(case.grad.astype(dtype)) if case.differentiable else None
    actual = case.run({key: layout(array) for key, array in case.inputs(dtype).items()}, grad)
    expected = case.expected_in(dtype)
    if record.sums_infinities:
        actual, expected = without_infinities(actual), without_infinities(expected)
    assert_matches(actual, expected, dtype, cancelling=16)  # float32 sums of hundreds of terms


@every_record
def test_every_length_of_tail(record, random):
    """Up to two whole vectors of the widest instruction set, and one element more."""
    for length in range(1, 2 * MOST_LANES + 2):
        case = Case(record, *record.tail(random, length))
        for isa in _runtime.INSTRUCTION_SETS:
            _runtime.select_isa(isa)
            for dtype in (np.float32, np.float64):
                actual = case.run(case.inputs(dtype))
                assert_matches(actual, case.expected_in(dtype), dtype, cancelling=1)
