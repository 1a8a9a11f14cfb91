"""Exports Faster R-CNN's RoI head to ONNX, and compares it with mmdet's own on another image.

python -m opsc.mmcv export_roi_head.py
"""

import torch
from detector import bright_square, build_detector
from mmcv.ops import batched_nms
from mmdet.models.task_modules.coders.delta_xywh_bbox_coder import delta2bbox
from onnxruntime import InferenceSession
from torch import Tensor


class RoiHead(torch.nn.Module):
    """mmdet's layers on one image, without its branches on the data, which no exporter can keep."""

    def __init__(self, head: torch.nn.Module, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.head, self.image_size = head, image_size

    def forward(self, rois: Tensor, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        extractor, box_head = self.head.bbox_roi_extractor, self.head.bbox_head
        levels = extractor.map_roi_levels(rois, len(features))[:, None, None, None]
        pooled = sum(
            layer(feature, rois) * (levels == level)
            for level, (layer, feature) in enumerate(zip(extractor.roi_layers, features))
        )
        logits, deltas = box_head(pooled)
        scores = logits.softmax(1)[:, :-1]  # the last class is the background
        labels = torch.arange(scores.shape[1]).expand_as(scores).flatten()
        coder = box_head.bbox_coder  # its own `decode` imports a missing module during an export
        boxes = delta2bbox(rois[:, 1:], deltas, coder.means, coder.stds, self.image_size).view(
            -1, 4
        )
        config = self.head.test_cfg
        rule = {**config.nms, "score_threshold": config.score_thr, "max_num": config.max_per_img}
        detections, keep = batched_nms(boxes, scores.flatten(), labels, rule)
        return detections, labels[keep]


def head_inputs(model: torch.nn.Module, proposals: int) -> tuple[Tensor, list[Tensor], object]:
    """The RoIs and the four feature maps of a new image, and mmdet's detections from them."""
    batch = model.data_preprocessor(bright_square())
    features, samples = model.extract_feat(batch["inputs"]), batch["data_samples"]
    found = model.rpn_head.predict(features, samples)[0][:proposals]
    rois = torch.nn.functional.pad(found.bboxes, (1, 0))  # all in image 0
    return rois, list(features[:4]), model.roi_head.predict(features, [found], samples)[0]


if __name__ == "__main__":
    model = build_detector()[0].eval().requires_grad_(False)
    names = ["rois", "p2", "p3", "p4", "p5"]
    torch.onnx.export(
        RoiHead(model.roi_head, (192, 256)).eval(),
        head_inputs(model, 20)[:2],
        "roi_head.onnx",
        input_names=names,
        dynamic_shapes=({0: "count"}, [None] * 4),
        verbose=False,
    )

    rois, features, expected = head_inputs(model, 300)
    feed = {name: tensor.numpy() for name, tensor in zip(names, [rois, *features])}
    detections, labels = InferenceSession("roi_head.onnx").run(None, feed)
    distances = torch.cdist(expected.bboxes, torch.tensor(detections[:, :4]), p=torch.inf)
    matches = (distances < 0.01) & (expected.labels[:, None] == torch.tensor(labels))
    print(f"{matches.any(1).sum()} of mmdet's {len(expected)} detections match, of {len(labels)}")
