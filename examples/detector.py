"""One training step and one prediction of mmdet's Faster R-CNN, with random weights.

Nothing here names opsc. Run it as any OpenMMLab script:

    python -m opsc.mmcv detector.py
"""

import torch
from mmdet.structures import DetDataSample
from mmengine import MMLogger, init_default_scope
from mmengine.hub import get_config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS
from mmengine.structures import InstanceData


def build_detector() -> tuple[torch.nn.Module, object]:
    torch.manual_seed(0)
    MMLogger.get_instance("quiet", log_level="ERROR")
    init_default_scope("mmdet")
    config = get_config("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    config.model.backbone.init_cfg = None  # downloads nothing
    config.model.test_cfg.rcnn.score_thr = 0.0
    config.optim_wrapper.optimizer.lr = 2e-5  # as a warm-up starts
    model = MODELS.build(config.model)
    model.init_weights()
    return model, build_optim_wrapper(model, config.optim_wrapper)


def bright_square() -> dict[str, list[object]]:
    """A batch of one image, with its box."""
    image = torch.randint(100, (3, 192, 256), dtype=torch.uint8)
    image[:, 40:140, 60:160] += 150
    sizes = {"img_shape": (192, 256), "ori_shape": (192, 256), "scale_factor": (1, 1)}
    sample = DetDataSample(metainfo=sizes)
    box = torch.tensor([[60.0, 40, 160, 140]])
    sample.gt_instances = InstanceData(bboxes=box, labels=torch.tensor([0]))
    return {"inputs": [image], "data_samples": [sample]}


if __name__ == "__main__":
    model, optimizer = build_detector()
    print(f"loss: {model.train_step(bright_square(), optimizer)['loss'].item():.2f}")
    with torch.no_grad():
        found = model.eval().test_step(bright_square())[0].pred_instances
    print(f"detections: {len(found)}")
