import numpy as np
import pytest
from cases import assert_matches
from numpy.testing import assert_allclose
from records import case_of

import opsc


def test_focal_loss_of_a_float16_logit_whose_sigmoid_rounds_to_1(isa):
    logit = np.float16([[9.4]])
    loss, pullback = opsc.vjp(opsc.sigmoid_focal_loss, logit, [1])
    assert_allclose(loss, 0.75 * 9.4, rtol=1e-3)
    assert_allclose(pullback(1.0)[0], 0.75, rtol=3e-3)


@pytest.mark.parametrize("logit", [18, 1000])
def test_focal_loss_with_gamma_0_is_cross_entropy(logit, dtype, isa):
    options = {"gamma": 0, "alpha": 0.5, "reduction": "none"}
    logits, small = dtype([[logit], [logit]]), np.exp(-float(logit))
    loss, pullback = opsc.vjp(opsc.sigmoid_focal_loss, logits, [1, 0], **options)
    assert_allclose(2 * loss[:, 0], [logit, small], rtol=1e-6)
    assert_allclose(2 * pullback(1.0)[0][:, 0], [1, -small], rtol=1e-6)
    loss, pullback = opsc.vjp(opsc.softmax_focal_loss, dtype([[logit, 0]]), [1], **options)
    assert_allclose(2 * loss, [logit], rtol=1e-6)
    assert_allclose(2 * pullback(1.0)[0], [[1, -1]], rtol=1e-6)


@pytest.mark.parametrize("classes", [3, 129, 2049])
def test_softmax_rows_taken_in_turn_among_ignored_ones(classes, dtype, isa, random):
    target = np.where(random.random(37) < 0.3, -1, random.integers(0, classes, 37))
    arrays = {"input": 3 * random.standard_normal((37, classes)), "target": target}
    case = case_of("softmax_focal_loss", arrays, reduction="none")
    assert_matches(case.run(case.inputs(dtype)), case.expected, dtype)
