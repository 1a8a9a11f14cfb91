"""OpenMMLab's own train.py under `python -m opsc.mmcv`, on tiny data sets on disk."""

import json
import pickle
import socket

import numpy as np
import pytest
from batches import photograph
from stock_models import IMAGE_DETECTORS, configs_of, stock_config

pytestmark = pytest.mark.clients

SAMPLES = 4


def coco(folder):
    import cv2

    batch = photograph(128, 160)
    cv2.imwrite(str(folder / "0.jpg"), batch["inputs"][0].permute(1, 2, 0).numpy())
    box = {"bbox": [6, 4, 107, 123], "area": 107 * 123, "category_id": 1, "iscrowd": 0}
    labels = {
        "info": {},
        "categories": [{"id": 1, "name": "person"}],
        "images": [
            {"id": i, "file_name": "0.jpg", "height": 128, "width": 160} for i in range(SAMPLES)
        ],
        "annotations": [{"id": i + 1, "image_id": i, **box} for i in range(SAMPLES)],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    config = stock_config("mmdet", IMAGE_DETECTORS["Faster R-CNN"])
    config.model.roi_head.bbox_head.num_classes = 1
    config.model.train_cfg.rcnn.sampler.num = config.model.test_cfg.rpn.max_per_img = 50
    for loader in (config.train_dataloader, config.val_dataloader):
        loader.dataset.update(data_root=str(folder), ann_file="labels.json")
        loader.dataset.update(data_prefix={"img": ""}, metainfo={"classes": ["person"]})
        next(step for step in loader.dataset.pipeline if step.type == "Resize").scale = 160, 128
    config.val_evaluator.ann_file = str(folder / "labels.json")
    return config, "coco/bbox_mAP"


def kitti(folder):
    random = np.random.default_rng(0)
    car, road = [[8, -1, -1.7, 0], [12, 1, -0.2, 1]], [[2, -9, -1.8, 0], [20, 9, -1.7, 1]]
    points = np.vstack([random.uniform(*part, (2000, 4)) for part in (car, road)])
    points.astype(np.float32).tofile(folder / "0.bin")
    camera = {
        "cam2img": [[700, 0, 620, 0], [0, 700, 180, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        "lidar2cam": [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]],
    }
    label = {"bbox": [540, 190, 700, 330], "bbox_3d": [0, 1.7, 10, 4, 1.5, 2, -1.57]}
    label |= {"bbox_label": 2, "bbox_label_3d": 2, "truncated": 0.0, "occluded": 0}
    frame = {
        "lidar_points": {"lidar_path": "0.bin", "num_pts_feats": 4},
        "images": {"CAM2": {**camera, "height": 375, "width": 1242}},
        "instances": [{**label, "alpha": 0.0, "score": 0.0}],
    }
    frames = [{"sample_idx": index, **frame} for index in range(SAMPLES)]
    infos = {"metainfo": {"categories": {"Car": 2}}, "data_list": frames}
    (folder / "infos.pkl").write_bytes(pickle.dumps(infos))
    config = stock_config("mmdet3d", "second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py")
    config.train_dataloader.dataset = train = config.train_dataloader.dataset.dataset
    train.pipeline = [step for step in train.pipeline if step.type != "ObjectSample"]
    for loader in (config.train_dataloader, config.val_dataloader):
        loader.dataset.update(data_root=str(folder), ann_file="infos.pkl", data_prefix={"pts": ""})
    config.val_evaluator.ann_file = str(folder / "infos.pkl")
    return config, "Car_3D_AP40_moderate_strict"


def train_command(config, folder, epochs):
    config.train_cfg.update(max_epochs=epochs, val_interval=2)
    config.train_dataloader.update(batch_size=2, num_workers=2)
    config.default_hooks.checkpoint.interval = config.default_hooks.logger.interval = 1
    config.test_cfg = config.test_dataloader = config.test_evaluator = None
    config.dump(folder / "config.py")
    script = configs_of(config.default_scope).parent / "tools/train.py"
    return [script, "config.py", "--work-dir", "run"]


@pytest.mark.parametrize(("data_set", "start"), [(coco, "spawn"), (kitti, "fork")])
def test_train_resume_and_evaluate(data_set, start, torch, python, tmp_path):
    config, metric = data_set(tmp_path)
    config.env_cfg.mp_cfg.mp_start_method = start
    assert "Epoch(train) [1][2/2]" in python("-m", "opsc.mmcv", *train_command(config, tmp_path, 1))

    resume = ["-m", "opsc.mmcv", *train_command(config, tmp_path, 2), "--resume"]
    if data_set is coco:
        assert "Weights only load failed" in python(*resume, fails=True)
    log = python(*resume, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
    assert "Epoch(train) [1]" not in log and "Epoch(train) [2][2/2]" in log
    assert metric in log.rpartition("Epoch(val) [2][4/4]")[2]
    first, second = (
        torch.load(tmp_path / f"run/epoch_{n}.pth", weights_only=False)["state_dict"]
        for n in (1, 2)
    )
    assert all(weight.isfinite().all() for weight in second.values())
    assert any(not torch.equal(first[name], second[name]) for name in first)


def test_two_processes_over_gloo(torch, python, tmp_path):
    """With the settings of docs/mmcv.md."""
    config, metric = coco(tmp_path)
    (tmp_path / "on_gloo.py").write_text(
        'import torch.distributed\ntorch.distributed.init_process_group("gloo")'
    )
    config.custom_imports = {"imports": ["on_gloo"]}
    config.model_wrapper_cfg = {"type": "MMDistributedDataParallel", "device_ids": None}
    config.model.neck.norm_cfg = {"type": "MMSyncBN"}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", port]
    train = [*train_command(config, tmp_path, 2), "--launcher", "pytorch"]
    log = python("-m", "opsc.mmcv", *launch, *train, PYTHONPATH=".", GLOO_SOCKET_IFNAME="lo")
    assert "Epoch(train) [2][1/1]" in log  # each process has half of the samples
    assert metric in log.rpartition("Epoch(val) [2][2/2]")[2]
