"""mmdet3d's stock models with sparse convolution, whole and with random weights, on KITTI."""

import numpy as np
import pytest
from batches import KITTI_CLASSES, kitti_frame, scan
from stock_models import SPARSE_NETWORKS, build, stock_config
from test_point_networks import assert_detects

import opsc

pytestmark = pytest.mark.clients

SPARSE = {"submanifold_table", "reach_sites", "sparse_conv", "sparse_weight_gradient"}


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("SECOND", set()),
        ("Dynamic SECOND", {"sort_by_voxel"}),
        ("Part-A2", {"find_hits", "pool_backward", "sparse_max_pool_backward"}),
        ("PV-RCNN", {"furthest_points", "find_in_balls", "grouping_backward"}),
    ],
)
def test_detectors(name, kernels, torch, trained, kernel_calls, data):
    config = stock_config("mmdet3d", SPARSE_NETWORKS[name])
    model = trained(config, kitti_frame(data / "kitti", KITTI_CLASSES))
    assert_detects(model, kitti_frame(data / "kitti", KITTI_CLASSES), torch)
    assert set(kernel_calls) >= SPARSE | kernels


def frame_and_boxes(data):
    points = np.fromfile(data / "kitti/000134.bin", np.float32).reshape(-1, 4)
    return points, np.load(data / "kitti/000134_boxes_lidar.npy")


def test_centerpoint(torch, trained, kernel_calls, data):
    """nuScenes has a time for each point, and a velocity for each box."""
    points, boxes = frame_and_boxes(data)
    batch = scan(np.pad(points, [(0, 0), (0, 1)]), np.pad(boxes, [(0, 0), (0, 2)]), [0] * 15)
    model = trained(stock_config("mmdet3d", SPARSE_NETWORKS["Voxel CenterPoint"]), batch)
    assert_detects(model, batch, torch)
    assert set(kernel_calls) >= SPARSE


def test_cylinder3d(torch, trained, kernel_calls, data):
    points, boxes = frame_and_boxes(data)
    classes = np.where(opsc.points_in_boxes_part(points, boxes) >= 0, 0, 8)
    config = stock_config("mmdet3d", SPARSE_NETWORKS["Cylinder3D"])
    model = trained(config, scan(points, classes=classes))
    with torch.no_grad():
        found = model.test_step(scan(points, classes=classes))[0]
    assert found.pred_pts_seg.pts_semantic_mask.shape == classes.shape
    assert found.pts_seg_logits.pts_seg_logits.isfinite().all()
    assert set(kernel_calls) >= SPARSE | {"sort_by_voxel"}


@pytest.mark.parametrize(("part", "share_left"), [("", 0.5), ("middle_encoder", 0.75)])
def test_seconds_loss_falls(part, share_left, torch, data):
    """On the nearest 25 m. With the dense layers frozen, only our gradients can lower it."""
    config = stock_config("mmdet3d", SPARSE_NETWORKS["SECOND"])
    limits = [0, -12.8, -3, 25.6, 12.8, 1]
    config.model.data_preprocessor.voxel_layer.point_cloud_range = limits
    config.model.middle_encoder.sparse_shape = [41, 512, 512]
    for anchors in config.model.bbox_head.anchor_generator.ranges:
        anchors[:2], anchors[3:5] = limits[:2], limits[3:5]
    batch = kitti_frame(data / "kitti", KITTI_CLASSES)
    sample = batch["data_samples"][0]
    inside = sample.gt_instances_3d.bboxes_3d.in_range_bev([*limits[:2], *limits[3:5]])
    sample.gt_instances_3d = sample.gt_instances_3d[inside]
    model = build(config)[0].requires_grad_(False)
    optimizer = torch.optim.Adam(model.get_submodule(part).requires_grad_().parameters(), 1e-3)
    losses = []
    for _ in range(40):
        loss = model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))[0]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"SECOND's loss went from {losses[0]:.2f} to {losses[-1]:.2f}")
    assert losses[-1] < share_left * losses[0]


ENCODER = """
import os, torch
from mmdet3d.models.middle_encoders import SparseEncoder
from mmengine import init_default_scope

init_default_scope("mmdet3d")
encoder, sites = SparseEncoder(4, [41, 32, 32]), torch.randint(32, (900, 4)).unique(dim=0).int()
given = torch.randn(len(sites), 4), sites, 32
if not os.path.exists("saved.pt"):
    torch.save([encoder.state_dict(), given, encoder(*given)], "saved.pt")
weights, given, expected = torch.load("saved.pt")
encoder.load_state_dict(weights)
torch.testing.assert_close(encoder(*given), expected, atol=1e-4, rtol=1e-4)
print(type(encoder.conv_out[0]).__module__)
"""


def test_mmdet3d_takes_the_stand_in_for_spconv_and_converts_mmcvs_weights(python):
    assert python("-m", "opsc.mmcv", "-c", ENCODER).endswith("mmcv.ops.sparse_conv\n")
    assert python("-m", "opsc", "run", "-c", ENCODER).endswith("spconv.pytorch.conv\n")
