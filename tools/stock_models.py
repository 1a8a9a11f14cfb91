"""OpenMMLab's stock models with random weights. For tests and benchmarks.

Call `opsc.mmcv.install()` first, or these run on mmcv's own kernels.
"""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
KITTI_DETECTORS = {
    "Part-A2": SPARSE_NETWORKS["Part-A2"],
    "PV-RCNN": SPARSE_NETWORKS["PV-RCNN"],
    "PointRCNN": POINT_NETWORKS["PointRCNN"],
    "PointPillars": "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
}
AERIAL_DETECTORS = {
    "Oriented R-CNN": "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py",
    "RoI Transformer": "roi_trans/roi-trans-le90_r50_fpn_1x_dota.py",
    "Oriented RepPoints": "oriented_reppoints/oriented-reppoints-qbox_r50_fpn_1x_dota.py",
    "R3Det": "r3det/r3det-oc_r50_fpn_1x_dota.py",
    "S2A-Net": "s2anet/s2anet-le135_r50_fpn_1x_dota.py",
}


def nodes(node: Any) -> Iterator[dict[str, Any]]:
    """Every dictionary in a config, at any depth."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else []:
        yield from nodes(child)


def for_random_weights(model: Any) -> None:
    """Downloads nothing, and lets every score through, so that NMS has work."""
    for node in nodes(model):
        start = node.get("init_cfg")
        if isinstance(start, dict) and "checkpoint" in start:
            node["init_cfg"] = None
        for key in {"pretrained", "teacher_ckpt"} & set(node):
            del node[key]
        for key in {"score_thr", "score_threshold"} & set(node):
            node[key] = node[key] and 0.0  # None stays


def configs_of(package: str) -> Path:
    return Path(importlib.import_module(package).__path__[0]) / ".mim" / "configs"


def stock_config(package: str, name: str | Path) -> Any:
    from mmengine import Config, init_default_scope

    init_default_scope(package)
    config = Config.fromfile(configs_of(package) / name)
    for_random_weights(config.model)
    return config


def build(config: Any, device: str = "cpu") -> tuple[Any, Any]:
    """The seeded model, and its optimizer at the rate that a warm-up starts with."""
    import torch
    from mmengine.model import revert_sync_batchnorm
    from mmengine.optim import build_optim_wrapper
    from mmengine.registry import MODELS

    torch.manual_seed(0)
    model = revert_sync_batchnorm(MODELS.build(config.model))
    model.init_weights()
    model.to(device)
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0  # one step sets the statistics
    optimizer = build_optim_wrapper(model, config.optim_wrapper)
    for group in optimizer.param_groups:
        group["lr"] *= 1e-3
    model.train()
    return model, optimizer
