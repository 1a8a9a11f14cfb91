"""OpenMMLab's stock models with random weights, and inputs for them. For tests and benchmarks.

Call `opsc.mmcv.install()` first, or these run on mmcv's own kernels.
"""

import importlib
from pathlib import Path
from typing import Any

import numpy as np

IMAGE_DETECTORS = {
    "Faster R-CNN": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "Mask R-CNN": "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
    "RetinaNet": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "RTMDet": "rtmdet/rtmdet_s_8xb32-300e_coco.py",
    "DCNv2 backbone": "dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py",
    "DyHead": "dyhead/atss_r50_fpn_dyhead_1x_coco.py",
    "CARAFE": "carafe/faster-rcnn_r50_fpn-carafe_1x_coco.py",
    "Deformable DETR": "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
}
POINT_NETWORKS = {
    "VoteNet": "votenet/votenet_8xb16_sunrgbd-3d.py",
    "PointRCNN": "point_rcnn/point-rcnn_8xb2_kitti-3d-3class.py",
    "3DSSD": "3dssd/3dssd_4xb4_kitti-3d-car.py",
    "PointNet++": "pointnet2/pointnet2_ssg_2xb16-cosine-50e_s3dis-seg.py",
    "PAConv": "paconv/paconv_ssg-cuda_8xb8-cosine-200e_s3dis-seg.py",
    "DGCNN": "dgcnn/dgcnn_4xb32-cosine-100e_s3dis-seg_test-area5.py",
    "Dynamic PointPillars": "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py",
}
SPARSE_NETWORKS = {
    "SECOND": "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py",
    "Dynamic SECOND": "dynamic_voxelization/second_dv_secfpn_8xb2-cosine-80e_kitti-3d-3class.py",
    "Part-A2": "parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-3class.py",
    "PV-RCNN": "pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class.py",
    "Voxel CenterPoint": "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
    "Cylinder3D": "cylinder3d/cylinder3d_4xb4-3x_semantickitti.py",
}
KITTI_CLASSES = ["Pedestrian", "Cyclist", "Car"]


def _for_random_weights(node: Any) -> None:
    """Downloads nothing, and lets every score through, so that NMS has work."""
    if isinstance(node, dict):
        start = node.get("init_cfg")
        if isinstance(start, dict) and start.get("type") == "Pretrained":
            node["init_cfg"] = None
        for key in {"score_thr", "score_threshold"} & set(node):
            node[key] = node[key] and 0.0  # None stays
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else []:
        _for_random_weights(child)


def stock_config(package: str, name: str) -> Any:
    from mmengine import Config, init_default_scope

    init_default_scope(package)
    folder = Path(importlib.import_module(package).__path__[0]) / ".mim" / "configs"
    config = Config.fromfile(folder / name)
    _for_random_weights(config.model)
    return config


def build(config: Any) -> tuple[Any, Any]:
    """The seeded model, and its optimizer at the rate that a warm-up starts with."""
    import torch
    from mmengine.model import revert_sync_batchnorm
    from mmengine.optim import build_optim_wrapper
    from mmengine.registry import MODELS

    torch.manual_seed(0)
    model = revert_sync_batchnorm(MODELS.build(config.model))
    model.init_weights()
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0  # one step sets the statistics
    optimizer = build_optim_wrapper(model, config.optim_wrapper)
    for group in optimizer.param_groups:
        group["lr"] *= 1e-3
    return model.train(), optimizer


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
