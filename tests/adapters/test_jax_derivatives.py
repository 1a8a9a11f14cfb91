"""Second derivatives, forward mode and missing gradients."""

import itertools

import numpy as np
import pytest
from cases import as_tuple, assert_matches, float_output
from derivatives import FLAT, WITH_TANGENTS, WITHOUT_GRADIENTS, WITHOUT_TANGENTS, each
from records import DESCRIPTIONS, ONE_EACH

jax = pytest.importorskip("jax")

import opsc.jax  # noqa: E402


def is_static(case):
    return case.has("static_shapes")


@pytest.fixture(autouse=True)
def _in_float64():
    with jax.enable_x64(True):
        yield


def adapter(case):
    function = getattr(opsc.jax, case.name)
    return lambda *arrays: float_output(as_tuple(function(*arrays, **case.options)))


def of_one(case, position):
    return case.moving(adapter(case), list(case.arrays.values()), [position])


@each("moving", WITH_TANGENTS, is_static)
def test_forward_mode_and_both_ways_to_a_second_derivative(moving):
    function = moving.function(adapter(moving.case))

    def gradients(grad, *point):
        return jax.vjp(function, *point)[1](grad)

    @jax.jit
    def derivatives(grad, point, changes):
        tangent = jax.jvp(function, point, changes)[1]
        forward = jax.jvp(lambda *a: gradients(grad, *a), point, changes)[1]
        return tangent, *forward, *jax.vjp(gradients, grad, *point)[1](tuple(changes))

    actual = derivatives(moving.case.grad, moving.point, moving.changes)
    moving.check(actual, 2 * [moving.tangent, *moving.curvature])


def test_transforms_compose(random):
    image, flow = random.standard_normal((2, 1, 2, 2, 3))

    def loss(flow):
        return (opsc.jax.flow_warp(image * flow, flow) ** 2).sum()

    steps = 1e-6 * np.eye(flow.size).reshape(-1, *flow.shape)
    slopes = jax.vmap(jax.grad(loss))
    expected = np.reshape(slopes(flow + steps) - slopes(flow - steps), 2 * flow.shape) / 2e-6

    def summed(flow):
        scanned = jax.lax.scan(lambda total, x: (total + loss(x), None), 0.0, flow[None])[0]
        return (scanned + jax.vmap(jax.checkpoint(loss))(flow[None]).sum()) / 2

    for function in (loss, summed):
        for outer in (jax.jacfwd, jax.jacrev):
            for inner in (jax.jacfwd, jax.jacrev):
                hessian = np.asarray(jax.jit(outer(inner(function)))(flow))
                assert_matches([hessian], [expected], np.float64, 1e-6)


def test_a_first_gradient_runs_two_kernels():
    step = jax.value_and_grad(lambda *a: opsc.jax.flow_warp(*a).sum(), (0, 1))
    program = jax.jit(step).lower(*np.ones((2, 1, 2, 3, 3))).as_text()
    assert program.count("custom_call @xla_ffi_python_cpu_callback") == 2


@each(("case", "position"), WITHOUT_TANGENTS, is_static)
def test_other_operators_name_themselves(case, position):
    function, point = of_one(case, position), list(case.arrays.values())[position]
    first = jax.grad(lambda x: function(x).sum())
    for derivative in (
        jax.grad(lambda x: first(x).sum()),
        lambda x: jax.jvp(function, [x], [x]),
        jax.jit(lambda x: jax.jvp(first, [x], [x])),
    ):
        with pytest.raises(NotImplementedError, match=f"{case.name}.* second derivative"):
            derivative(point)


@each(("case", "name"), WITHOUT_GRADIENTS, is_static)
def test_a_gradient_that_arrives_in_vain_is_an_error(case, name):
    function, point = of_one(case, list(case.arrays).index(name)), case.arrays[name]
    for derivative in (
        jax.grad(lambda x: function(x).sum()),
        lambda x: jax.jvp(function, [x], [x]),
    ):
        with pytest.raises(NotImplementedError, match=f"{case.name}.* in {name}: .*stop_gradient"):
            derivative(point)
    compared = jax.grad(lambda x: (function(x) > 0).sum() + x.sum())
    assert (compared(point) == 1).all()


@each(("case", "name"), FLAT, is_static)
def test_a_true_zero_is_no_error(case, name):
    function = of_one(case, list(case.arrays).index(name))
    assert not jax.grad(lambda x: function(x).sum())(case.arrays[name]).any()


def test_a_search_whose_indices_alone_are_used(random):
    def spread(points):
        picks = opsc.jax.furthest_point_sample(points, 2)
        return points[opsc.jax.knn(points, points[picks], 3)[1]].sum()

    points = random.standard_normal((9, 3))
    assert jax.grad(spread)(points).sum() == 18
    assert jax.jvp(spread, [points], [np.ones((9, 3))])[1] == 18


def test_a_third_derivative():
    def cube(x):
        image = x * np.ones((1, 1, 1, 1))
        return opsc.jax.correlation(image, image * x, 1, 0).sum()

    for first, second, third in itertools.product([jax.jacfwd, jax.jacrev], repeat=3):
        assert jax.jit(third(second(first(cube))))(2.0) == 6


def linear_inputs(case):
    op = DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0]
    return [i for i in case.positions if op.is_linear_in(list(case.arrays)[i])]


@each(("case", "position"), [(c, i) for c in ONE_EACH for i in linear_inputs(c)], is_static)
def test_linear_transpose(case, position):
    function, point = of_one(case, position), list(case.arrays.values())[position]
    (actual,) = jax.linear_transpose(function, point)(case.grad)
    np.testing.assert_array_equal(actual, jax.vjp(function, point)[1](case.grad)[0])


def test_transposes_compose(random):
    images, flow = random.standard_normal((3, 1, 2, 3, 3)), random.standard_normal((1, 2, 3, 3))
    warp = jax.vmap(lambda image: opsc.jax.flow_warp(image, flow))
    transposed, pullback = jax.linear_transpose(jax.jit(warp), images), jax.vjp(warp, images)[1]
    np.testing.assert_array_equal(transposed(images), pullback(images))
    for function in (transposed, pullback):
        (twice,) = jax.linear_transpose(function, images)((images,))
        np.testing.assert_array_equal(twice, warp(images))


def test_what_is_not_linear_has_no_transpose():
    x = np.ones((1, 2, 3, 3))
    slope = jax.grad(lambda image, flow: opsc.jax.flow_warp(image, flow).sum())
    for function, point, message in [
        (lambda flow: opsc.jax.flow_warp(x, flow), [x], "flow_warp has no transpose in flow"),
        (opsc.jax.correlation, [x, x], "in input1 and input2"),
        (lambda flow: slope(x, flow), [x], "gradient of opsc's flow_warp"),
        (lambda f: jax.jvp(opsc.jax.flow_warp, [x, f], [x, x])[1], [x], "only in the changes"),
    ]:
        with pytest.raises(NotImplementedError, match=message):
            jax.linear_transpose(function, *point)(function(*point))
