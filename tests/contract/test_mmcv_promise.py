"""A call that worked with the full mmcv on a CPU works after install(). See `.ci/frameworks`."""

import pytest
from cases import ROOT

pytestmark = pytest.mark.peers

CONDITIONS = (
    "eager all_gradients float16 bfloat16 copied in_place second_derivative forward_mode "
    "stored_trace pre_dispatch compiled exported onnx_default onnx_older"
)
# mmcv is wrong on these calls: see "Where results differ" in docs/mmcv.md.
OTHER_VALUES = {"box_iou_quadri", "boxes_iou_bev", "nms_quadri"}
ACCIDENTS = {
    "second_derivative": {"ModulatedDeformConv2dPack"},  # mmcv silently drops some terms
    "onnx_default": {"PSAMask"},  # its loop is unrolled, into several nodes for each element
}


def difference(before, after, name):
    import torch

    if isinstance(after, str) or len(before) != len(after):
        return after
    for theirs, ours in zip(before, after):
        if isinstance(theirs, str):
            if theirs != ours:
                return f"the node {ours} for {theirs}"
        elif (theirs.dtype, theirs.shape) != (ours.dtype, ours.shape):
            return f"{ours.dtype} {ours.shape} for {theirs.dtype} {theirs.shape}"
        elif theirs.numel() and name not in OTHER_VALUES:
            is_narrow = any(result.element_size() == 2 for result in before)
            allowed = (0.05 if is_narrow else 1e-4) * theirs.double().abs().max().item()
            if not torch.allclose(ours.double(), theirs.double(), 0, allowed):
                return f"values off by {(ours.double() - theirs.double()).abs().max()}"
    return None


@pytest.fixture(scope="module")
def known():
    return {}


@pytest.mark.parametrize("condition", CONDITIONS.split())
def test_before_and_after(condition, known, python, tmp_path):
    import torch
    from mmcv_calls import CALLS

    def outcomes(condition, *arguments):
        python(ROOT / "tests/mmcv_conditions.py", "saved.pt", condition, *arguments)
        return torch.load(tmp_path / "saved.pt")

    def worked(outcomes):
        return {name: found for name, found in outcomes.items() if not isinstance(found, str)}

    if not known:
        known.update(worked(outcomes("eager", *CALLS)))
    before = worked(outcomes(condition, *sorted(set(known) - ACCIDENTS.get(condition, set()))))
    after = outcomes(condition, "--install", *before)
    differences = {name: difference(before[name], after[name], name) for name in before}
    assert len(before) > 10 and not {name: why for name, why in differences.items() if why}
