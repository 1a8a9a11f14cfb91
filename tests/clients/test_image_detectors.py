"""mmdet's stock detectors, whole and with random weights, on a photograph."""

import numpy as np
import pytest
from batches import photograph
from cases import ROOT
from stock_models import IMAGE_DETECTORS, build, stock_config

from opsc.testing import _references as references

pytestmark = pytest.mark.clients

REGIONS = {"nms", "roi_pool_forward", "roi_pool_backward"}
DEFORMING = {"deform_conv_forward", "deform_conv_backward"}
KERNELS = {
    "Faster R-CNN": REGIONS,
    "Mask R-CNN": REGIONS,
    "RetinaNet": {"nms", "focal_loss_backward"},
    "RTMDet": {"nms"},
    "DCNv2 backbone": REGIONS | DEFORMING,
    "DyHead": {"nms", "focal_loss_backward"} | DEFORMING,
    "CARAFE": REGIONS | {"carafe_forward", "carafe_backward"},
    "Deformable DETR": {
        "deformable_attention_forward",
        "deformable_attention_backward",
        "focal_loss_backward",
    },
}


@pytest.mark.parametrize("name", IMAGE_DETECTORS)
def test_trains_and_predicts(name, torch, trained, kernel_calls):
    config = stock_config("mmdet", IMAGE_DETECTORS[name])
    model = trained(config, photograph(256, 320, "Mask" in name))
    with torch.no_grad():
        found = model.test_step(photograph(256, 320))[0].pred_instances
    assert set(kernel_calls) >= KERNELS[name]
    boxes, scores, labels = found.bboxes.numpy(), found.scores.numpy(), found.labels.numpy()
    assert len(boxes) > 1 and np.isfinite(boxes).all() and (np.diff(scores) <= 0).all()
    if "nms" in KERNELS[name]:
        rule = config.model.test_cfg.get("rcnn", config.model.test_cfg).nms
        assert len(references.nms(boxes, scores, rule.iou_threshold, labels)) == len(boxes)
    if name == "Mask R-CNN":
        assert found.masks.shape == (len(boxes), 256, 320)


@pytest.mark.parametrize("weight_shape", [None, (50,), (50, 7), (350,)])
def test_focal_loss_equals_mmdets_own_on_the_cpu(weight_shape, torch, kernel_calls):
    from mmdet.models.losses.focal_loss import FocalLoss, py_sigmoid_focal_loss

    logits = torch.randn(50, 7, dtype=torch.float64, requires_grad=True)
    labels, weight = torch.randint(8, (50,)), weight_shape and torch.rand(weight_shape)
    ours = FocalLoss(gamma=1.5, loss_weight=2)(logits, labels, weight, avg_factor=9)
    assert kernel_calls
    one_hot = torch.nn.functional.one_hot(labels, 8)[:, :7]
    theirs = 2 * py_sigmoid_focal_loss(logits, one_hot, weight, 1.5, avg_factor=9)
    torch.testing.assert_close(
        *[(loss, *torch.autograd.grad(loss, logits)) for loss in (ours, theirs)]
    )


@pytest.mark.parametrize("name", ["Faster R-CNN", "DCNv2 backbone", "Deformable DETR"])
def test_trains_and_predicts_in_bfloat16(name, torch, kernel_calls):
    model, optimizer = build(stock_config("mmdet", IMAGE_DETECTORS[name]))
    losses = []
    for narrow in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            found = model(**model.data_preprocessor(photograph(128, 160), True), mode="loss")
        losses.append(model.parse_losses(found)[0])
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.2)
    optimizer.update_params(losses[1])
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        found = model.eval().test_step(photograph(128, 160))[0].pred_instances
    assert len(found) > 1 and found.bboxes.isfinite().all() and set(kernel_calls) >= KERNELS[name]


def test_focal_loss_keeps_what_mmdets_own_can_do(torch):
    from mmdet.models.losses.focal_loss import FocalLoss

    logits, labels = torch.randn(6, 3, dtype=torch.float64, requires_grad=True), torch.arange(6) % 4
    gamma, alpha = (torch.tensor(a).double().requires_grad_() for a in (1.5, [0.2, 0.4, 0.6]))
    assert torch.autograd.gradcheck(lambda *a: FocalLoss(True, *a)(logits, labels), [gamma, alpha])
    assert torch.autograd.gradcheck(lambda x: FocalLoss()(x, labels), logits, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: FocalLoss()(x, labels), logits)
    with torch.autocast("cpu"):
        assert FocalLoss()(logits.bfloat16(), labels).dtype == torch.float32


def test_a_roi_head_runs_in_onnxruntime(python):
    printed = python("-m", "opsc.mmcv", ROOT / "examples/export_roi_head.py")
    assert "100 of mmdet's 100 detections match, of 100" in printed
