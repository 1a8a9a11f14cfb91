"""OpenPCDet's own code and configs, with random weights, on a KITTI of one frame."""

import re
import shutil

import numpy as np
import pytest

pytestmark = pytest.mark.checkouts

FRAMES = [f"{index:06}" for index in range(4)]
MODELS = ["PartA2", "second", "pointpillar", "pv_rcnn", "pointrcnn", "voxel_rcnn_car"]

STEP = """
import os, sys, numpy as np, torch
os.chdir("OpenPCDet/tools")
from pcdet.config import cfg, cfg_from_yaml_file
from pcdet.datasets import build_dataloader
from pcdet.models import build_network, load_data_to_gpu
from pcdet.utils.common_utils import create_logger, set_random_seed

def batch_of(training):
    found = build_dataloader(cfg.DATA_CONFIG, cfg.CLASS_NAMES, 1, False, workers=0,
                             logger=create_logger(), training=training)
    batch = next(iter(found[1]))
    load_data_to_gpu(batch)
    return found[0], batch

set_random_seed(0)
cfg_from_yaml_file(f"cfgs/kitti_models/{sys.argv[1]}.yaml", cfg)
cfg.MODEL.POST_PROCESSING.SCORE_THRESH = 0.0
dataset, batch = batch_of(True)
model = build_network(cfg.MODEL, len(cfg.CLASS_NAMES), dataset).cuda().train()
for module in model.modules():
    if hasattr(module, "momentum"):
        module.momentum = 1.0  # one step sets the statistics
    if isinstance(module, torch.nn.Dropout):
        module.p = 0.0  # a GPU would drop other elements
loss = model(batch)[0]["loss"]
loss.backward()
with torch.no_grad():  # before the step, as a rounding in the weights reorders random proposals
    boxes = model.eval()(batch_of(False)[1])[0][0]["pred_boxes"]
assert boxes.isfinite().all()
torch.optim.SGD(model.parameters(), 1e-6).step()
assert loss.isfinite() and next(model.parameters()).grad.any()
assert all(parameter.isfinite().all() for parameter in model.parameters())
slope = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]).double()
print("boxes:", len(boxes), "loss:", loss.item(), "slope:", slope.norm().item())
"""


def in_tools(script):
    return f"""
import os, runpy, sys
os.chdir("OpenPCDet/tools")
sys.path[0] = os.getcwd()
runpy.run_path({script!r}, run_name="__main__")"""


@pytest.fixture
def repository(checkout, launch, data, tmp_path):
    """A copy, as its scripts write beside their code. Its own tool makes the data set's index."""
    from skimage.io import imsave

    root = tmp_path / "OpenPCDet"
    for part in ("pcdet", "tools"):
        shutil.copytree(checkout("OpenPCDet") / part, root / part)
    kitti = root / "data/kitti"
    files = {"velodyne": "000134.bin", "calib": "000134_calib.txt", "label_2": "000134_label.txt"}
    for folder in (*[f"training/{f}" for f in (*files, "image_2")], "ImageSets"):
        (kitti / folder).mkdir(parents=True)
    for frame in FRAMES:
        for folder, name in files.items():
            shutil.copy(data / "kitti" / name, kitti / "training" / folder / (frame + name[-4:]))
        image = np.zeros((370, 1224, 3), np.uint8)
        imsave(kitti / f"training/image_2/{frame}.png", image, check_contrast=False)
    for split, frames in {"train": FRAMES, "val": FRAMES[:2], "test": []}.items():
        (kitti / f"ImageSets/{split}.txt").write_text("\n".join(frames))
    config = root / "tools/cfgs/dataset_configs/kitti_dataset.yaml"
    launch(root, "-m", "pcdet.datasets.kitti.kitti_dataset", "create_kitti_infos", config)
    return root


@pytest.mark.parametrize("model", MODELS)
def test_trains_and_predicts(model, repository, launch):
    assert int(re.search(r"boxes: (\d+)", launch(repository, "-c", STEP, model))[1]) > 1


@pytest.mark.parametrize("model", ["PartA2", "second"])
def test_a_gpu_gives_the_cpus_step_without_staging(model, repository, launch, launch_on_gpu):
    printed = [
        launch(repository, "-c", STEP, model),
        launch_on_gpu(repository, "-c", STEP, model, OPSC_HOST_FALLBACK="0"),
    ]
    expected, found = (
        [*map(float, re.search(r"boxes: (.*) loss: (.*) slope: (.*)", text).groups())]
        for text in printed
    )
    print(f"{model}: boxes, loss and the gradient's norm are {found}, on the CPU {expected}")
    assert found[:2] == pytest.approx(expected[:2], 1e-4)
    assert found[2] == pytest.approx(expected[2], 1e-2)


def test_its_training_script_with_workers_and_its_metric(repository, launch, monkeypatch):
    options = "--cfg_file cfgs/kitti_models/second.yaml --batch_size 1 --epochs 1 --workers 2"
    trusted = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    launch(repository, "-c", in_tools("train.py"), *options.split(), **trusted)
    (log,) = repository.glob("output/**/train_*.log")
    assert re.search(r"Train: +1/1 .* 3/4", log.read_text()) and "3d   AP:" in log.read_text()
