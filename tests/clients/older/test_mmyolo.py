"""mmyolo, which needs mmcv 2.0."""

import pytest
from batches import photograph
from stock_models import stock_config

pytestmark = pytest.mark.clients


def test_yolov8_trains_and_predicts(torch, trained, kernel_calls):
    batch = photograph(256, 256)
    truth = batch["data_samples"][0].gt_instances
    rows = torch.column_stack([torch.zeros(2), truth.labels, truth.bboxes])
    fast = {"inputs": torch.stack(batch["inputs"]), "data_samples": {"bboxes_labels": rows}}
    config = stock_config("mmyolo", "yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py")
    model = trained(config, fast)
    with torch.no_grad():
        found = model.test_step(batch)[0].pred_instances
    assert len(found) > 1 and found.bboxes.isfinite().all() and "nms" in kernel_calls
