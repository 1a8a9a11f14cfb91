"""mmdet3d's stock LiDAR detectors, whole and with random weights, and its KITTI metric."""

import pickle

import numpy as np
import pytest
from batches import kitti_frame, scan
from stock_models import stock_config

from opsc.testing import _references as references

pytestmark = pytest.mark.clients

POINTPILLARS = "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"
CENTERPOINT = "centerpoint/centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d.py"


def assert_suppressed(prediction, threshold):
    boxes, labels = prediction.bboxes_3d.bev.double().numpy(), prediction.labels_3d.numpy()
    assert len(boxes) > 1 and np.isfinite(boxes).all()
    kept = references.nms_rotated(boxes, prediction.scores_3d.numpy(), threshold + 1e-4, labels)
    assert len(kept) == len(boxes)


def test_pointpillars_trains_and_predicts_on_kitti(torch, trained, data, tmp_path):
    from mmdet3d.apis import inference_detector, init_model

    config = stock_config("mmdet3d", POINTPILLARS)
    batch = kitti_frame(data / "kitti", config.class_names)
    points, model = batch["inputs"]["points"][0].numpy(), trained(config, batch)

    voxels = model.data_preprocessor(batch, False)["inputs"]["voxels"]
    layer = config.model.data_preprocessor.voxel_layer
    expected = references.voxelization(points, layer.voxel_size, layer.point_cloud_range, 32, 40000)
    for found, wanted in zip((voxels["voxels"], voxels["coors"][:, 1:]), expected):
        np.testing.assert_array_equal(found, wanted)
    with torch.no_grad():
        prediction = model.test_step(batch)[0].pred_instances_3d
    assert_suppressed(prediction, config.model.test_cfg.nms_thr)

    checkpoint = {"state_dict": model.state_dict(), "meta": {"dataset_meta": {}}}
    torch.save(checkpoint, tmp_path / "model.pth")
    loaded = init_model(config, str(tmp_path / "model.pth"), device="cpu")
    for source in (str(data / "kitti/000134.bin"), points):
        found = inference_detector(loaded, source)[0].pred_instances_3d
        torch.testing.assert_close(found.bboxes_3d.tensor, prediction.bboxes_3d.tensor)


@pytest.mark.parametrize("name", [CENTERPOINT, CENTERPOINT.replace("fpn", "fpn_head-circlenms")])
def test_centerpoint_trains_and_predicts(name, torch, trained, random):
    config = stock_config("mmdet3d", name)
    points = random.uniform([-55, -55, -3, 0, 0], [55, 55, 1, 1, 0.5], (20_000, 5))
    low, high = [-40, -40, -2, 3, 1.5, 1.4, -3, -1, -1], [40, 40, -1, 5, 2, 1.8, 3, 1, 1]
    batch = scan(points.astype(np.float32), random.uniform(low, high, (10, 9)), range(10))
    model = trained(config, batch)
    with torch.no_grad():
        prediction = model.test_step(batch)[0].pred_instances_3d
    rotated = config.model.test_cfg.pts.nms_type == "rotate"
    assert_suppressed(prediction, config.model.test_cfg.pts.nms_thr if rotated else 1)


@pytest.mark.parametrize(("shift", "marks"), [(0, 100), (1.5, 0)])
def test_kitti_metric_scores_ground_truth_against_itself(shift, marks, torch, random, tmp_path):
    from mmdet3d.evaluation import KittiMetric
    from mmdet3d.structures import Box3DMode, LiDARInstance3DBoxes, points_cam2img

    classes = ["Pedestrian", "Cyclist", "Car"]
    to_camera = np.float32([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    to_image = np.float32([[700, 0, 620, 0], [0, 700, 180, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    camera = {"cam2img": to_image, "lidar2cam": to_camera, "height": 375, "width": 1242}
    frames, results = [], []
    for index in range(60):  # recall is sampled at 41 points
        boxes = np.array(
            [
                [15, -5, -1.6, 0.8, 0.6, 1.7, 0],
                [15, 0, -1.6, 1.8, 0.6, 1.7, 0],
                [15, 5, -1.6, 4, 1.7, 1.6, 0],
            ]
        ) + random.uniform(-1, 1, (3, 7)) * [2, 1, 0, 0, 0, 0, np.pi]
        truth = LiDARInstance3DBoxes(boxes).convert_to(Box3DMode.CAM, to_camera)
        pixels = points_cam2img(truth.corners, to_image)
        outlines = torch.cat([pixels.amin(1), pixels.amax(1)], 1).tolist()
        plain = {"truncated": 0.0, "occluded": 0, "alpha": 0.0, "score": 0.0}
        instances = [
            {"bbox_label": label, "bbox": outlines[label], "bbox_3d": box, **plain}
            for label, box in enumerate(truth.tensor.tolist())
        ]
        frames.append({"sample_idx": index, "images": {"CAM2": camera}, "instances": instances})
        boxes[:, 1] += shift
        prediction = {
            "bboxes_3d": LiDARInstance3DBoxes(boxes),
            "scores_3d": torch.rand(3),
            "labels_3d": torch.arange(3),
        }
        results.append({"pred_instances_3d": prediction, "pred_instances": {}, "sample_idx": index})

    categories = {name: label for label, name in enumerate(classes)}
    infos = tmp_path / "infos.pkl"
    infos.write_bytes(pickle.dumps({"metainfo": {"categories": categories}, "data_list": frames}))
    metric = KittiMetric(str(infos))
    metric.dataset_meta = {"classes": classes}
    metric.process({}, results)
    scores = metric.evaluate(len(results))
    overlaps = [v for k, v in scores.items() if k.endswith("strict") and "_2D_" not in k]
    assert len(overlaps) == 36 and set(overlaps) == {marks}
