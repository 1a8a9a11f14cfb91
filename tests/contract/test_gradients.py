import functools

import numpy as np
import pytest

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
