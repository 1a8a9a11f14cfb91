"""The suite's own comparisons can fail."""

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits


def test_zeros_do_not_match_small_values():
    with pytest.raises(AssertionError):
        assert_matches([np.zeros(3, np.float32)], [np.full(3, 1e-8)], np.float32)


def test_a_large_element_does_not_hide_a_wrong_small_one():
    with pytest.raises(AssertionError):
        assert_matches([np.float32([100, 0.0105])], [np.array([100, 0.01])], np.float32)


def test_zeros_of_opposite_signs_have_different_bits():
    with pytest.raises(AssertionError):
        assert_same_bits([np.array([0.0])], [np.array([-0.0])])
