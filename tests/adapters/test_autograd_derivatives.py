"""Second derivatives, forward mode and missing gradients. Every case runs here, as it is cheap."""

import warnings

import numpy as np
import pytest
from cases import assert_matches, float_output
from derivatives import ALL_WITH_TANGENTS, FLAT, WITHOUT_GRADIENTS, WITHOUT_TANGENTS, each
from records import RECORDS

autograd = pytest.importorskip("autograd")

import opsc.autograd  # noqa: E402
import opsc.testing  # noqa: E402

anp = autograd.numpy


def adapter(case):
    function = getattr(opsc.autograd, case.name)
    return lambda *arrays: float_output(function(**dict(zip(case.arrays, arrays)), **case.options))


def of_one(case, position):
    return case.moving(adapter(case), list(case.arrays.values()), [position])


@each("moving", ALL_WITH_TANGENTS)
def test_forward_mode_and_the_gradient_of_a_gradient(moving):
    function = moving.function(adapter(moving.case))
    tangent = autograd.make_jvp(lambda a: function(*a))(moving.point)(moving.changes)[1]
    moving.check([tangent], [moving.tangent])

    def slope(grad_and_point):
        grad, point = grad_and_point
        gradients = autograd.make_vjp(lambda a: function(*a))(point)[0](grad)
        return sum(anp.sum(gradients[i] * change) for i, change in enumerate(moving.changes))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        by_grad, by_point = autograd.grad(slope)((moving.case.grad, moving.point))
    moving.check([by_grad, *by_point], [moving.tangent, *moving.curvature])

    def gradients(step):
        point = [x + step * change for x, change in zip(moving.point, moving.changes)]
        pullback = autograd.make_vjp(lambda a: function(*a))(autograd.builtins.list(point))[0]
        found = pullback((1 + step) * moving.case.grad)
        return anp.concatenate([anp.ravel(found[i]) for i in range(len(point))])

    first, change = autograd.make_jvp(gradients)(0.0)(1.0)
    moving.check([change - first], [np.concatenate([*map(np.ravel, moving.curvature)])])


@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.tangents], ids=repr)
def test_both_modes_choose_the_same_slope_at_a_kink(record, random):
    """These cases have whole-pixel samples, borders, ties and empty input."""
    for case in (case for case in record.cases if not case.is_long):
        given, names = case.arrays | case.options, case.has("tangents")
        for name in [name for name in names if given.get(name) is not None]:

            def function(x, name=name, given=given):
                return float_output(getattr(opsc.autograd, record.name)(**given | {name: x}))

            change = random.standard_normal(given[name].shape)
            tangent = autograd.make_jvp(function)(given[name])(change)[1]
            grad = random.standard_normal(tangent.shape)
            gradient = autograd.make_vjp(function)(given[name])[0](grad)
            assert np.sum(tangent * grad) == pytest.approx(np.sum(gradient * change)), (case, name)


def test_an_untrained_convolution_has_many_taps_at_minus_one(random):
    image, weight = random.standard_normal((1, 4, 5, 6)), random.standard_normal((2, 4, 3, 2))
    options = {"stride": (2, 1), "padding": (1, 3), "dilation": (1, 2), "deform_groups": 2}
    offset = np.zeros((1, 24, 3, 10))

    def function(offset):
        return opsc.autograd.deform_conv2d(image, offset, weight, **options)

    change = random.standard_normal(offset.shape)
    expected = np.tensordot(autograd.jacobian(function)(offset), change, 4)
    assert_matches([autograd.make_jvp(function)(offset)(change)[1]], [expected], np.float64)


def test_a_third_derivative():
    def cube(x):
        image = x * np.ones((1, 1, 1, 1))
        return opsc.autograd.correlation(image, image * x, 1, 0).sum()

    assert autograd.grad(autograd.grad(autograd.grad(cube)))(2.0) == 6


@each(("case", "position"), WITHOUT_TANGENTS)
def test_other_operators_name_themselves(case, position):
    function, point = of_one(case, position), list(case.arrays.values())[position]
    first = autograd.grad(lambda x: anp.sum(function(x)))
    for derivative in (autograd.grad(lambda x: anp.sum(first(x))), autograd.deriv(function)):
        with pytest.raises(NotImplementedError, match=f"{case.name}.* second derivative"):
            derivative(point)


@each(("case", "name"), WITHOUT_GRADIENTS)
def test_a_gradient_that_arrives_in_vain_is_an_error(case, name):
    function, point = of_one(case, list(case.arrays).index(name)), case.arrays[name]
    for derivative in (autograd.elementwise_grad, autograd.deriv):
        with pytest.raises(NotImplementedError, match=f"{case.name}.* in {name}: .*getval"):
            derivative(function)(point)
    stopped = autograd.grad(lambda x: anp.sum(function(autograd.tracer.getval(x))) + anp.sum(x))
    assert (stopped(point) == 1).all()


@each(("case", "name"), FLAT)
def test_a_true_zero_is_no_error(case, name, random):
    function, point = of_one(case, list(case.arrays).index(name)), case.arrays[name]
    nudge = 1e-9 * random.standard_normal(point.shape) * (point != point.round())
    np.testing.assert_array_equal(function(point + nudge), function(point))
    assert (autograd.grad(lambda x: anp.sum(function(x)) + anp.sum(x))(point) == 1).all()


def test_the_gradient_that_convex_giou_returns_has_none():
    case = RECORDS["convex_giou"].cases[0]
    sets, polygons = case.arrays.values()
    with pytest.raises(NotImplementedError, match=r"gradient of .*convex_giou .* hold gradient"):
        autograd.elementwise_grad(lambda x: opsc.autograd.convex_giou(x, polygons)[1])(sets)


def test_a_point_network_starts_with_a_search(random):
    def network(points, features):
        picks = opsc.autograd.furthest_point_sample(points, 4)
        centres = opsc.autograd.gather_points(points.T, picks).T
        groups, _ = opsc.autograd.ball_query(points, centres, 1.5, 3)
        pooled = anp.mean(opsc.autograd.grouping_operation(features, groups), -1)
        distances, nearest = opsc.autograd.three_nn(points + 0.01, centres)
        return opsc.autograd.three_interpolate(pooled, nearest, 1 / (1 + distances))

    assert opsc.gradcheck(network, random.standard_normal((9, 3)), random.standard_normal((2, 9)))


def test_gradcheck_leaves_out_an_input_without_a_gradient_only_by_keyword(random):
    def pooled(image, rois):
        return 2 * opsc.autograd.roi_align(image, rois, 2)

    image, rois = random.standard_normal((1, 1, 4, 4)), np.array([[0, 0.3, 0.4, 2.2, 3.1]])
    assert opsc.gradcheck(pooled, image, rois=rois)
    with pytest.raises(TypeError, match=r"argument 1 .* no gradient in rois.* by keyword"):
        opsc.gradcheck(pooled, image, rois)
