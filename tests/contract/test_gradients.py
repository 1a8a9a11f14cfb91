import functools

import numpy as np
import pytest
from records import ONE_EACH

import opsc
from opsc import _opsc
from opsc._ops.boxes.iou import AlignedPairs

BOXES = [0, 0, 4, 2, 0.3], [1, 0, 3, 3, -0.2]


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_gradcheck_catches_one_wrong_entry(factor, monkeypatch):
    correct = AlignedPairs.backward

    def wrong(*arguments):
        grad1, grad2 = correct(*arguments)
        return grad1, grad2 * [1, 1, factor, 1, 1]

    monkeypatch.setattr(AlignedPairs, "backward", wrong)
    with pytest.raises(AssertionError, match="box2"):
        opsc.gradcheck(opsc.diff_iou_rotated_2d, *BOXES)


def test_gradcheck_at_map_coordinates_is_neither_alarmed_nor_blind():
    box, backward = [5e5, 4e6, 4, 2, 0.3], opsc.boxes_to_corners_backward
    assert opsc.gradcheck(opsc.boxes_to_corners, box) is True
    with pytest.raises(AssertionError, match="argument 0"):
        opsc.gradcheck(
            opsc.boxes_to_corners, box, backward=lambda *a: backward(*a) * [1, 1, 1.01, 1, 1]
        )


def test_gradcheck_near_a_pole():
    assert opsc.gradcheck(np.log, [1e-5, 1e-4], backward=lambda grad, x: grad / x)


def test_gradcheck_mentions_kinks():
    with pytest.raises(AssertionError, match="kink"):
        opsc.gradcheck(opsc.flow_warp, [[[[2, 4, 8]]]], np.zeros((1, 2, 1, 3)))


def test_gradcheck_of_the_callers_own_function(random):
    def function(x, index, w, power=2):
        x *= 1  # may be written to
        return x[index] ** power * w, np.argmax(x), x.sum()

    def backward(grads, x, index, w, power=2):
        by_x = np.bincount(index, grads[0] * power * x[index] ** (power - 1) * w, len(x))
        return by_x + grads[1], None, np.sum(grads[0] * x[index] ** power)

    args = random.standard_normal(4).astype(np.float32), [0, 2, 2], 3
    assert opsc.gradcheck(function, *args, backward=backward, power=3) is True
    with pytest.raises(AssertionError, match="argument 0"):
        opsc.gradcheck(function, *args, backward=lambda *a, power: backward(*a), power=3)
    assert opsc.gradcheck(np.square, [1, 2], backward=lambda grad, x: 2 * x * grad)


def test_gradcheck_matches_fewer_gradients_to_their_arguments(random):
    args = [[0, 0, 0, 4, 2, 2, 0]], random.random((5, 3)), random.random((5, 2)), 2
    assert opsc.gradcheck(opsc.roiaware_pool3d, *args, backward=opsc.roiaware_pool3d_backward)
    assert opsc.gradcheck(np.multiply, 3, np.ones(2), backward=lambda grad, n, x: n * grad)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (None, TypeError, "backward="),
        (lambda grad, x: None, ValueError, "at least one"),
        (lambda grad, x: (grad, grad), ValueError, "2 gradients for 1"),
        (lambda grad, x: grad[:1], AssertionError, "shape"),
        (lambda grad, x: np.array([np.inf, 123]), AssertionError, "not finite"),
    ],
)
def test_gradcheck_refuses_what_it_cannot_check(backward, error, message):
    with pytest.raises(error, match=message):
        opsc.gradcheck(np.positive, np.ones(2), backward=backward)


@pytest.mark.parametrize("shape", [(64, 3), (4, 3)])
def test_gradcheck_of_tiny_gradients(shape):
    arguments = np.full(shape, -5.0), np.full(shape[0], 3)
    backward = opsc.sigmoid_focal_loss_backward
    assert opsc.gradcheck(opsc.sigmoid_focal_loss, *arguments, backward=backward)
    flipped = functools.partial(
        opsc.gradcheck, opsc.sigmoid_focal_loss, *arguments, backward=lambda *a: -backward(*a)[0]
    )
    with pytest.raises(AssertionError, match="argument 0 at"):
        flipped()
    assert flipped(atol=1e-5)


@pytest.mark.parametrize("size", [1, 5, 500])
@pytest.mark.parametrize(
    ("function", "backward"),
    [
        (
            lambda x: (x - x.mean()).sum(),
            lambda grad, x: grad * (1 - np.ones_like(x).mean() + 0 * x),
        ),
        (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, lambda grad, x: 0 * x),
        (lambda x: (x + 100) - x, lambda grad, x: (grad + 0.1) - grad - 0.1),
        (np.floor, lambda grad, x: 0 * x),
        (np.zeros_like, lambda grad, x: 0 * x),
    ],
)
def test_gradcheck_passes_a_true_zero(function, backward, size, random):
    assert opsc.gradcheck(function, random.standard_normal(size), backward=backward)


def test_gradcheck_passes_a_zero_slope_with_curvature():
    for x in ([0.0], [0.0, 1.0]):
        assert opsc.gradcheck(lambda x: x**3 + 1, x, backward=lambda grad, x: 3 * x**2 * grad)


@pytest.mark.parametrize("backward", [lambda g, a, b: (g * b, None), lambda g, a, b: g * b])
def test_gradcheck_wants_every_gradient_that_is_not_zero(backward):
    with pytest.raises(AssertionError, match=r"no gradient for argument 1.* at \[1\]"):
        opsc.gradcheck(np.multiply, [0.0, 2.0], [3.0, 4.0], backward=backward)
    assert opsc.gradcheck(np.multiply, [0.0, 0.0], [3.0, 4.0], backward=backward)
    assert opsc.gradcheck(lambda a, b: a * b, [1.0, 2.0], b=np.ones(2), backward=backward)


def test_gradcheck_sees_a_small_element_beside_a_large_one():
    check = functools.partial(opsc.gradcheck, lambda x: x * [1e6, 1], [1.0, 2.0])
    assert check(backward=lambda grad, x: grad * [1e6, 1])
    with pytest.raises(AssertionError, match=r"argument 0 at \[1\]"):
        check(backward=lambda grad, x: grad * [1e6, -1])


def test_gradcheck_finds_the_worst_element_of_a_large_array(random):
    factors = np.ones((40, 50))
    factors[31, 7] = 3
    with pytest.raises(AssertionError, match=r"at \[31, 7\]"):
        opsc.gradcheck(np.positive, random.random((40, 50)), backward=lambda g, x: g * factors)


@pytest.mark.parametrize("case", [c for c in ONE_EACH if c.differentiable], ids=repr)
def test_gradcheck_passes_each_operators_own_backward(case):
    backward = getattr(opsc, f"{case.name}_backward")
    assert opsc.gradcheck(case.function, **case.arrays, **case.options, backward=backward)


def test_gradcheck_with_the_backward_of_an_operator(random):
    normal = random.standard_normal
    layer = normal((3, 2)), [[0, 2, -1]], normal((1, 2, 2))
    assert opsc.gradcheck(opsc.sparse_conv, *layer, backward=opsc.sparse_conv_backward)
    masks = normal((1, 9, 2, 2)), "collect", 3
    assert opsc.gradcheck(opsc.psa_mask, *masks, backward=opsc.psa_mask_backward)
    pooling = normal((1, 1, 5, 5)), [[0, 0.3, 0.4, 3.1, 3.7]], 2
    assert opsc.gradcheck(lambda *a: opsc.roi_align(*a), *pooling, backward=opsc.roi_align_backward)


def test_gradcheck_of_an_array_passed_by_keyword():
    check = functools.partial(opsc.gradcheck, lambda x, w: x * w, [1.0, 2.0], w=np.array([3.0, 4]))
    assert check(backward=lambda grad, x, w: (grad * w, grad * x))
    with pytest.raises(AssertionError, match="gradient of w at"):
        check(backward=lambda grad, x, w: (grad * w, grad * w))


def test_gradcheck_of_a_composition(monkeypatch):
    pytest.importorskip("autograd")
    from opsc.autograd import diff_iou_rotated_2d

    def loss(first, second):
        return (1 - diff_iou_rotated_2d(2 * first, second)) ** 2

    assert opsc.gradcheck(loss, *BOXES)
    with pytest.raises(TypeError, match="backward="):
        opsc.gradcheck(lambda box: opsc.diff_iou_rotated_2d(2 * box, BOXES[1]), BOXES[0])
    correct = AlignedPairs.backward
    monkeypatch.setattr(
        AlignedPairs, "backward", lambda *a: [g if g is None else -g for g in correct(*a)]
    )
    with pytest.raises(AssertionError, match="argument 0"):
        opsc.gradcheck(loss, *BOXES)


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(
    "narrow",
    [
        lambda f: lambda x: f(np.float32(x)),
        lambda f: lambda x: np.float64(f(np.float32(x))) * np.pi / np.pi,
        lambda f: lambda x: np.float64(np.float32(f(x))),
    ],
    ids=["throughout", "inside", "at the end"],
)
def test_gradcheck_of_code_in_float32(narrow, scale, size, random):
    function, x = narrow(lambda x: x * np.sin(x / scale)), scale * random.standard_normal(size)

    def backward(grad, x):
        return np.float32(grad * (np.sin(x / scale) + x / scale * np.cos(x / scale)))

    assert opsc.gradcheck(function, x, backward=backward)
    with pytest.raises(AssertionError, match="argument 0"):
        opsc.gradcheck(function, x, backward=lambda *a: 1.1 * backward(*a))


def test_vjp_of_nested_partials():
    inner = functools.partial(opsc.rotated_iou_loss, BOXES[0], mode="log")
    loss, pullback = opsc.vjp(functools.partial(inner, mode="giou"), BOXES[1])
    assert loss == opsc.rotated_iou_loss(*BOXES, "giou")
    np.testing.assert_array_equal(pullback(1.0), opsc.rotated_iou_loss_backward(1, *BOXES, "giou"))
    with pytest.raises(ValueError, match="wrt must be one of 'pred', 'target'"):
        pullback(1.0, wrt="mode")


def test_gradcheck_works_on_float32_and_at_map_coordinates():
    assert opsc.gradcheck(
        opsc.diff_iou_rotated_2d, *np.float32(BOXES) + np.float32([2e5, 4e6, 0, 0, 0])
    )


@pytest.mark.parametrize("function", [opsc.nms_rotated, np.sum, opsc.psa_mask_backward, None])
def test_vjp_takes_only_differentiable_operators(function):
    with pytest.raises(TypeError, match="differentiable opsc operator"):
        opsc.vjp(function, *BOXES)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [(BOXES[:1], {}), (BOXES * 2, {}), (BOXES, {"box1": 0}), (BOXES, {"mode": "iou"})],
)
def test_vjp_checks_the_signature(args, kwargs):
    with pytest.raises(TypeError, match="argument"):
        opsc.vjp(opsc.diff_iou_rotated_2d, *args, **kwargs)


def test_pullback_does_not_search_again(monkeypatch):
    pooled, pullback = opsc.vjp(
        opsc.roiaware_pool3d, [[0, 0, 0, 2, 2, 2, 0]], [[0, 0, 1]], [[3]], 1
    )
    monkeypatch.delattr(_opsc, "find_hits")
    assert pullback(pooled)[2].item() == 3
