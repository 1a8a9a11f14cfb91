"""Inputs for OpenMMLab's models, as their data loaders give them. For tests and benchmarks."""

from pathlib import Path
from typing import Any

import numpy as np

KITTI_CLASSES = ["Pedestrian", "Cyclist", "Car"]


def photograph(height: int, width: int, with_masks: bool = False) -> dict[str, Any]:
    """A batch of scikit-image's astronaut (NASA), with rough boxes for her and for the shuttle."""
    import cv2
    import torch
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData
    from skimage.data import astronaut

    image = cv2.resize(astronaut()[..., ::-1].copy(), (width, height))
    boxes = np.float32([[0.04, 0.03, 0.71, 1.0], [0.69, 0.0, 0.91, 0.56]])
    boxes *= np.float32([width, height, width, height])
    masks = np.zeros((2, height, width), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.astype(int)):
        mask[top:bottom, left:right] = 1
    sizes = {"img_shape": (height, width), "ori_shape": (height, width), "scale_factor": (1, 1)}
    sample = DetDataSample(metainfo=sizes)
    sample.gt_instances = InstanceData(bboxes=torch.tensor(boxes), labels=torch.tensor([0, 4]))
    if with_masks:
        sample.gt_instances.masks = BitmapMasks(masks, height, width)
    return {"inputs": [torch.tensor(image).permute(2, 0, 1)], "data_samples": [sample]}


def aerial_tile(size: int, as_quadrilaterals: bool = False) -> dict[str, Any]:
    """The same photograph, with made-up rotated labels of several sizes."""
    import torch
    from mmengine.structures import InstanceData
    from mmrotate.structures import RotatedBoxes

    batch, random = photograph(size, size), np.random.default_rng(0)
    low, high = [0.2 * size] * 2 + [40, 16, -0.7], [0.8 * size] * 2 + [120, 40, 1.5]
    boxes = RotatedBoxes(random.uniform(low, high, (12, 5)), dtype=torch.float32)
    batch["data_samples"][0].gt_instances = InstanceData(
        bboxes=boxes.convert_to("qbox") if as_quadrilaterals else boxes,
        labels=torch.arange(12) % 3,
    )
    return batch


def scan(points: Any, boxes: Any = None, labels: Any = (), classes: Any = None) -> dict[str, Any]:
    """A batch of one cloud, with labelled boxes, or with a class for each point."""
    import torch
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes, PointData
    from mmengine.structures import InstanceData

    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    sample.gt_pts_seg = PointData()
    if boxes is not None:
        sample.gt_instances_3d = InstanceData(
            bboxes_3d=LiDARInstance3DBoxes(boxes, boxes.shape[1]), labels_3d=torch.tensor(labels)
        )
    if classes is not None:
        sample.gt_pts_seg.pts_semantic_mask = torch.tensor(classes)
    return {"inputs": {"points": [torch.tensor(points)]}, "data_samples": [sample]}


def kitti_frame(folder: Path, class_names: list[str], count: int | None = None) -> dict[str, Any]:
    """Frame 000134, with its labels of these classes. `count` of its points are drawn."""
    points = np.fromfile(folder / "000134.bin", np.float32).reshape(-1, 4)
    if count:
        points = np.random.default_rng(0).choice(points, count, replace=False)
    lines = (folder / "000134_label.txt").read_text().splitlines()
    names = [line.split()[0] for line in lines if not line.startswith("DontCare")]
    boxes = np.load(folder / "000134_boxes_lidar.npy")[np.isin(names, class_names)]
    return scan(points, boxes, [class_names.index(name) for name in names if name in class_names])


def furnished_room(count: int) -> tuple[Any, Any, Any]:
    """A made-up floor with three boxes on it: the points, the boxes, and each point's box or 3."""
    random = np.random.default_rng(0)
    boxes = np.float32(
        [[0.6, 0.6, 0, 1, 0.8, 0.7, 0], [2, 0.8, 0, 0.6, 0.6, 1, 0], [1.2, 2, 0, 1.6, 0.8, 0.5, 0]]
    )
    owners = random.integers(0, 4, count)
    things = np.vstack([boxes, [1.4, 1.4, -0.03, 2.8, 2.8, 0.02, 0]])[owners]
    within = random.uniform([-0.5, -0.5, 0], [0.5, 0.5, 1], (count, 3))
    return (things[:, :3] + within * things[:, 3:6]).astype(np.float32), boxes, owners


def room_with_heights() -> dict[str, Any]:
    """A batch of that room as SUN RGB-D's loader gives one: 20,000 points, each with its height."""
    from mmdet3d.structures import DepthInstance3DBoxes

    points, boxes, _ = furnished_room(20_000)
    batch = scan(points[:, [0, 1, 2, 2]], boxes, [0, 1, 2])
    sample = batch["data_samples"][0]
    sample.gt_instances_3d.bboxes_3d = DepthInstance3DBoxes(boxes)
    sample.set_metainfo({"box_type_3d": DepthInstance3DBoxes})
    return batch
