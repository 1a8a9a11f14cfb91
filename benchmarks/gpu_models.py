"""Times whole detectors on a GPU: on opsc, and on the full mmcv's own kernels."""

import importlib.util
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

from models import batches, in_new_process, stock_models
from scenes import Lidar

import opsc.mmcv

NAMES = "Faster R-CNN", "DCNv2 backbone", "Deformable DETR", "Part-A2"
IMAGES, SIZE, WARMING, STEPS = 2, (800, 1216), 3, 10


def batch_for(name: str, lidar: Lidar) -> dict[str, Any]:
    if name not in stock_models.KITTI_DETECTORS:
        photographs = [batches.photograph(*SIZE) for _ in range(IMAGES)]
        return {key: [each[key][0] for each in photographs] for key in photographs[0]}
    cars = [batches.KITTI_CLASSES.index("Car")] * len(lidar.labelled)
    first, second = (batches.scan(lidar.frame, lidar.labelled, cars) for _ in range(2))
    first["inputs"]["points"] += second["inputs"]["points"]
    return {**first, "data_samples": first["data_samples"] + second["data_samples"]}


def milliseconds(step: Callable[[Any], Any], name: str, lidar: Lidar) -> float:
    import torch

    times = []
    for _ in range(WARMING + STEPS):
        batch = batch_for(name, lidar)
        torch.cuda.synchronize()
        start = time.perf_counter()
        step(batch)
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARMING:])


def run(name: str, lidar: Lidar, on_opsc: bool) -> tuple[float, float]:
    """A training step, and a prediction."""
    import torch
    from mmengine import MMLogger

    if on_opsc:
        os.environ["OPSC_HOST_FALLBACK"] = "0"
        opsc.mmcv.install(gpu=True)
    MMLogger.get_instance("models", log_level="ERROR")
    if name in stock_models.KITTI_DETECTORS:
        config = stock_models.stock_config("mmdet3d", stock_models.KITTI_DETECTORS[name])
    else:
        config = stock_models.stock_config("mmdet", stock_models.IMAGE_DETECTORS[name])
    model, optimizer = stock_models.build(config, "cuda")
    training = milliseconds(lambda batch: model.train_step(batch, optimizer), name, lidar)
    with torch.no_grad():
        return training, milliseconds(model.eval().test_step, name, lidar)


def main(lidar: Lidar) -> None:
    title = f"{IMAGES} images of {SIZE[0]}x{SIZE[1]}, or 2 LiDAR frames"
    print(f"\n| {title} | Training step, ms | On mmcv | Prediction, ms | On mmcv |")
    print("|---|--:|--:|--:|--:|")
    for name in NAMES:
        if name in stock_models.KITTI_DETECTORS and not importlib.util.find_spec("mmdet3d"):
            continue
        ours: Any = in_new_process(run, name, lidar, True)
        try:
            theirs = [f"{figure:.0f}" for figure in in_new_process(run, name, lidar, False)]
        except (ImportError, RuntimeError):  # it has no extension, or one without CUDA
            theirs = ["", ""]
        print(f"| {name} | {ours[0]:.0f} | {theirs[0]} | {ours[1]:.0f} | {theirs[1]} |", flush=True)
