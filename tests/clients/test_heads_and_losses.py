"""Unmodified OpenMMLab layers, forward and backward."""

import numpy as np
import pytest
from cases import assert_matches
from draw import random_boxes

from opsc.testing import _references as references

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("psa_type", ["collect", "distribute", "bi-direction"])
def test_mmsegmentation_psa_head(psa_type, torch):
    from mmengine import init_default_scope
    from mmseg.models.decode_heads import PSAHead

    init_default_scope("mmseg")  # The scope is global, and other tests leave their own.
    head = (
        PSAHead(mask_size=(9, 9), psa_type=psa_type, in_channels=8, channels=4, num_classes=3)
        .double()
        .eval()
    )
    masks = [module for module in head.modules() if type(module).__name__ == "PSAMask"]
    calls = []
    for mask in masks:
        mask.register_forward_hook(
            lambda module, inputs, output: calls.append((module, *inputs, output))
        )
    features = torch.randn(2, 8, 9, 9, dtype=torch.float64, requires_grad=True)
    assert head([features]).shape == (2, 3, 9, 9)
    assert len(calls) == len(masks) > 0
    for module, input, output in calls:
        expected = references.psa_mask(input.detach().numpy(), module.psa_type, 9)
        np.testing.assert_array_equal(output.detach().numpy(), expected)
    assert torch.autograd.gradcheck(lambda x: head([x]), features, fast_mode=True)


@pytest.mark.parametrize("mode", ["max", "avg"])
def test_mmdet3d_roiaware_extractor(mode, torch, random):
    from mmdet3d.models.roi_heads.roi_extractors import Single3DRoIAwareExtractor

    extractor = Single3DRoIAwareExtractor({"type": "RoIAwarePool3d", "out_size": 4, "mode": mode})
    rois, points = random_boxes(random, (2, 3), 7), random.normal(0, 2, (2, 200, 3))
    features = torch.tensor(random.standard_normal((2, 200, 5)), requires_grad=True)
    scenes = torch.arange(2)
    numbered = torch.cat(
        [scenes.repeat_interleave(3)[:, None], torch.tensor(rois).flatten(0, 1)], 1
    )
    pooled = extractor(
        features.flatten(0, 1),
        torch.tensor(points).flatten(0, 1),
        scenes.repeat_interleave(200),
        numbered,
    )
    pooled.sum().backward()
    for i, output in enumerate(pooled.detach().numpy().reshape(2, 3, 4, 4, 4, 5)):
        arrays, options = (
            (rois[i], points[i], features[i].detach().numpy()),
            {"out_size": 4, "mode": mode},
        )
        expected = [
            references.roiaware_pool3d(*arrays, **options),
            *references.roiaware_pool3d_backward(np.ones_like(output), *arrays, **options),
        ]
        assert_matches([output, features.grad[i].numpy()], expected, np.float64)


def test_mmdet3d_rotated_iou_loss(torch, random):
    from mmdet3d.models.losses import RotatedIoU3DLoss

    pred, target = random_boxes(random, (2, 20), 7, 1)
    leaf = torch.tensor(pred, requires_grad=True)
    loss = RotatedIoU3DLoss(reduction="none")(leaf, torch.tensor(target))
    loss.sum().backward()
    expected = references.rotated_iou_loss_backward(np.ones(20), pred, target)[0]
    assert_matches(
        [loss.detach().numpy(), leaf.grad.numpy()],
        [references.rotated_iou_loss(pred, target), expected],
        np.float64,
    )
