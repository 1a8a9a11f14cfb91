"""mmrotate's stock detectors, whole and with random weights, and its DOTA metric."""

import numpy as np
import pytest
from batches import aerial_tile
from stock_models import AERIAL_DETECTORS, stock_config

pytestmark = pytest.mark.clients

KERNELS = {
    "Oriented R-CNN": {"rotated_rois_backward", "pairwise_iou"},
    "RoI Transformer": {"rotated_rois_backward", "roi_pool_backward", "pairwise_iou"},
    "Oriented RepPoints": {"convex_iou", "convex_giou", "fit_rectangles"},
    "R3Det": {"feature_align_backward", "pairwise_iou"},
    "S2A-Net": {"grouping_backward", "deform_conv_backward", "pairwise_iou"},
}


@pytest.mark.parametrize("name", AERIAL_DETECTORS)
def test_trains_and_predicts(name, torch, trained, kernel_calls):
    config = stock_config("mmrotate", AERIAL_DETECTORS[name])
    model = trained(config, aerial_tile(256, "qbox" in AERIAL_DETECTORS[name]))
    with torch.no_grad():
        found = model.test_step(aerial_tile(256))[0].pred_instances
    assert set(kernel_calls) >= {"nms", *KERNELS[name]}
    assert len(found) > 1 and found.bboxes.isfinite().all()
    assert (np.diff(found.scores.numpy()) <= 0).all()


def test_sasm_trains_with_a_loss_that_does_not_call_cuda(trained, kernel_calls):
    config = stock_config("mmrotate", "sasm_reppoints/sasm-reppoints-qbox_r50_fpn_1x_dota.py")
    for name in ("loss_bbox_init", "loss_bbox_refine"):
        config.model.bbox_head[name].type = "ConvexGIoULoss"
    trained(config, aerial_tile(384, True))
    assert kernel_calls["points_in_polygons"]


# The metric scores in spawned workers, which have only the script to tell them of opsc.
METRIC = """
import torch
import opsc.mmcv

opsc.mmcv.install()
from mmrotate.evaluation import DOTAMetric
from mmrotate.structures import RotatedBoxes

def score(kind):
    truth = RotatedBoxes([[50, 50, 40, 10, 0], [150, 50, 40, 10, 0.5]], dtype=torch.float32)
    found = RotatedBoxes([[60, 50, 40, 10, 0], [150, 50, 40, 10, 0.5]], dtype=torch.float32)
    truth, found = truth.convert_to(kind).tensor, found.convert_to(kind).tensor
    labels = torch.tensor([0, 1])
    metric = DOTAMetric([0.55, 0.65], predict_box_type=kind)
    metric.dataset_meta = {"classes": ["ship", "plane"]}
    sample = {
        "img_id": "P0001__1024__0___0",
        "gt_instances": {"bboxes": truth, "labels": labels},
        "ignored_instances": {"bboxes": truth[:0], "labels": labels[:0]},
        "pred_instances": {"bboxes": found, "labels": labels, "scores": torch.ones(2)},
    }
    metric.process({}, [sample])
    marks = metric.evaluate(1)
    print(marks["dota/AP55"], marks["dota/AP65"])

if __name__ == "__main__":
    score(KIND)
"""


@pytest.mark.parametrize("kind", ["rbox", "qbox"])
def test_dota_metric(kind, python, tmp_path):
    """The ship is found with an IoU of 0.6."""
    (tmp_path / "score.py").write_text(METRIC.replace("KIND", repr(kind)))
    assert python("score.py").split()[-2:] == ["1.0", "0.5"]
