"""mmdet3d's stock point networks, whole and with random weights."""

import numpy as np
import pytest
from batches import furnished_room, kitti_frame, room_with_heights, scan
from stock_models import POINT_NETWORKS, stock_config

pytestmark = pytest.mark.clients

GROUPING = {"furthest_points", "grouping_forward", "grouping_backward"}


def assert_detects(model, batch, torch):
    with torch.no_grad():
        found = model.test_step(batch)[0].pred_instances_3d
    assert len(found) > 0 and found.bboxes_3d.tensor.isfinite().all()
    assert found.scores_3d.isfinite().all()


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("PointRCNN", {*GROUPING, "find_in_balls", "find_nearest", "find_hits"}),
        ("3DSSD", {*GROUPING, "find_in_balls", "furthest_by_distances"}),
        ("Dynamic PointPillars", {"sort_by_voxel", "pool_backward"}),
    ],
)
def test_detectors_on_kitti(name, kernels, torch, trained, kernel_calls, data):
    config = stock_config("mmdet3d", POINT_NETWORKS[name])
    classes = ["Pedestrian", "Cyclist", "Car"] if name == "PointRCNN" else ["Car"]
    model = trained(config, kitti_frame(data / "kitti", classes, 16_384))
    assert_detects(model, kitti_frame(data / "kitti", classes, 16_384), torch)
    assert set(kernel_calls) >= kernels


def test_votenet(torch, trained, kernel_calls):
    batch = room_with_heights()
    model = trained(stock_config("mmdet3d", POINT_NETWORKS["VoteNet"]), batch)
    assert_detects(model, batch, torch)
    assert set(kernel_calls) >= {*GROUPING, "find_in_balls", "find_nearest"}


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("PointNet++", {*GROUPING, "find_in_balls", "find_nearest"}),
        ("PAConv", {*GROUPING, "find_nearest", "assign_score_backward"}),
        ("DGCNN", {"find_nearest", "grouping_backward"}),
    ],
)
def test_segmentors(name, kernels, torch, trained, kernel_calls, random):
    points, _, owners = furnished_room(4096)
    coloured = np.hstack([points, random.random((4096, 3), np.float32)])
    block = np.hstack([coloured, points / points.max(0)])
    model = trained(stock_config("mmdet3d", POINT_NETWORKS[name]), scan(block, classes=owners))
    with torch.no_grad():
        found = model.test_step(scan(coloured))[0]
    assert found.pred_pts_seg.pts_semantic_mask.shape == (4096,)
    assert found.pts_seg_logits.pts_seg_logits.isfinite().all()
    assert set(kernel_calls) >= kernels
