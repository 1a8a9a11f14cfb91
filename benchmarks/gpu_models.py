"""Times whole detectors on a GPU: on opsc, and on the full mmcv's own kernels."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

from models import batches, in_new_process, stock_models

import opsc.mmcv

NAMES = "Faster R-CNN", "DCNv2 backbone", "Deformable DETR"
IMAGES, SIZE, WARMING, STEPS = 2, (800, 1216), 3, 10


def milliseconds(step: Callable[[Any], Any]) -> float:
    import torch

    times = []
    for _ in range(WARMING + STEPS):
        photographs = [batches.photograph(*SIZE) for _ in range(IMAGES)]
        batch = {key: [each[key][0] for each in photographs] for key in photographs[0]}
        torch.cuda.synchronize()
        start = time.perf_counter()
        step(batch)
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARMING:])


def run(name: str, on_opsc: bool) -> tuple[float, float]:
    """A training step, and a prediction."""
    import torch
    from mmengine import MMLogger

    if on_opsc:
        os.environ["OPSC_HOST_FALLBACK"] = "0"
        opsc.mmcv.install(gpu=True)
    MMLogger.get_instance("models", log_level="ERROR")
    config = stock_models.stock_config("mmdet", stock_models.IMAGE_DETECTORS[name])
    model, optimizer = stock_models.build(config, "cuda")
    training = milliseconds(lambda batch: model.train_step(batch, optimizer))
    with torch.no_grad():
        return training, milliseconds(model.eval().test_step)


def main() -> None:
    title = f"{IMAGES} images of {SIZE[0]}x{SIZE[1]}"
    print(f"\n| {title} | Training step, ms | On mmcv | Prediction, ms | On mmcv |")
    print("|---|--:|--:|--:|--:|")
    for name in NAMES:
        ours: Any = in_new_process(run, name, True)
        try:
            theirs = [f"{figure:.0f}" for figure in in_new_process(run, name, False)]
        except (ImportError, RuntimeError):  # it has no extension, or one without CUDA
            theirs = ["", ""]
        print(f"| {name} | {ours[0]:.0f} | {theirs[0]} | {ours[1]:.0f} | {theirs[1]} |", flush=True)
