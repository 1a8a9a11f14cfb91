import numpy as np
import pytest
from cases import as_tuple, assert_matches, float_output
from records import DIFFERENTIABLE

autograd = pytest.importorskip("autograd")

import opsc.autograd  # noqa: E402


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_grad_of_a_program(case):
    def program(arrays):
        result = getattr(opsc.autograd, case.name)(*arrays, **case.options)
        return autograd.numpy.sum(float_output(as_tuple(result)) * case.grad)

    value, gradients = autograd.value_and_grad(program)(list(case.arrays.values()))
    assert value == pytest.approx(np.sum(float_output(case.outputs) * case.grad))
    assert_matches(
        [g for g in gradients if g.any()], case.expected[len(case.outputs) :], np.float64
    )


def test_a_second_derivative_is_refused():
    def iou(x):
        return opsc.autograd.diff_iou_rotated_2d(x * np.ones(5), [1, 1, 2, 1, 0])

    with pytest.raises(NotImplementedError, match="second derivative"):
        autograd.grad(autograd.grad(iou))(1.0)


def test_plain_functions_name_this_adapter():
    for box in (lambda x: x * np.ones(5), lambda x: [x, 0, 1, 1, 0]):
        with pytest.raises(TypeError, match=r"boxes .* opsc\.autograd"):
            autograd.grad(lambda x, box=box: opsc.boxes_to_corners(box(x)).sum())(1.0)
