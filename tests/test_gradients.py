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


def test_gradcheck_works_on_float32_and_at_map_coordinates():
    opsc.gradcheck(opsc.diff_iou_rotated_2d, *np.float32(BOXES) + np.float32([2e5, 4e6, 0, 0, 0]))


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
