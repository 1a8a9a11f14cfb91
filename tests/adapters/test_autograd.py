import numpy as np
import pytest
from cases import as_tuple, assert_matches, float_output
from records import DIFFERENTIABLE, ONE_EACH

autograd = pytest.importorskip("autograd")

import opsc.autograd  # noqa: E402


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_grad_of_a_program(case):
    def program(*arrays):
        result = getattr(opsc.autograd, case.name)(*arrays, **case.options)
        return autograd.numpy.sum(float_output(as_tuple(result)) * case.grad)

    arrays = list(case.arrays.values())
    moved = case.moving(program, arrays, case.positions)
    value, gradients = autograd.value_and_grad(lambda a: moved(*a))(
        [arrays[i] for i in case.positions]
    )
    assert value == pytest.approx(np.sum(float_output(case.outputs) * case.grad))
    assert_matches(gradients, case.expected[len(case.outputs) :], np.float64)


@pytest.mark.parametrize("case", ONE_EACH, ids=repr)
def test_every_operator_takes_traced_arrays(case):
    def program(scale):
        arrays = {k: a * scale if a.dtype.kind == "f" else a for k, a in case.arrays.items()}
        results = as_tuple(getattr(opsc.autograd, case.name)(**arrays, **case.options))
        assert_matches([*map(autograd.tracer.getval, results)], case.outputs, np.float64)
        return 3 * scale

    assert autograd.grad(program)(1.0) == 3


def test_plain_functions_name_this_adapter():
    for box in (lambda x: x * np.ones(5), lambda x: [x, 0, 1, 1, 0]):
        with pytest.raises(TypeError, match=r"boxes .* opsc\.autograd"):
            autograd.grad(lambda x, box=box: opsc.boxes_to_corners(box(x)).sum())(1.0)
