"""Times whole stock models on opsc, and without it where they run so."""

import importlib
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scenes import Lidar
from tqdm import tqdm

import opsc.mmcv
from opsc._core.call import Call

sys.path.append(str(Path(__file__).parents[1] / "tools"))
import batches
import stock_models

MIXED = ", bfloat16 autocast"
OF_MMDET = ["Faster R-CNN", f"Faster R-CNN{MIXED}", "RTMDet", "DCNv2 backbone", "Deformable DETR"]
# Most CPUs only emulate bfloat16, and would take many minutes on a whole image.
SIZES = {"RTMDet": (640, 640), f"Faster R-CNN{MIXED}": (128, 160)}
OF_OPENPCDET = {"OpenPCDet's Part-A2": "PartA2", "OpenPCDet's PV-RCNN": "pv_rcnn"}
OF_TRANSFORMERS = "transformers' Deformable DETR"
NAMES = [*OF_MMDET, OF_TRANSFORMERS, *OF_OPENPCDET]
HEADER = """\
| Model | Prediction, s | In opsc | Without, s | Training step, s | In opsc | Without, s \
| Losses differ by | Same detections |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""


@dataclass
class Outcome:
    prediction: tuple[float, float]  # seconds: in all, and in opsc
    training: tuple[float, float]
    losses: Any
    detections: Any  # rows of a box, its label and its score


class Stopwatch:
    """Also counts the time inside opsc's operators."""

    def __init__(self) -> None:
        self.inside = 0.0
        for name in ("outputs", "gradients"):
            setattr(Call, name, self._counted(getattr(Call, name)))

    def _counted(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            before, start = self.inside, time.perf_counter()
            result = method(*args, **kwargs)
            self.inside = before + time.perf_counter() - start
            return result

        return counted

    def time(self, run: Callable[[], Any]) -> tuple[tuple[float, float], Any]:
        self.inside, start = 0.0, time.perf_counter()
        result = run()
        return (time.perf_counter() - start, self.inside), result


def run_mmdet(name: str, on_opsc: bool) -> Outcome:
    import torch
    from mmengine import MMLogger

    if on_opsc:
        opsc.mmcv.install()
    MMLogger.get_instance("models", log_level="ERROR")
    config = stock_models.IMAGE_DETECTORS[name.removesuffix(MIXED)]
    model, optimizer = stock_models.build(stock_models.stock_config("mmdet", config))
    watch = Stopwatch()
    with torch.autocast("cpu", enabled=name.endswith(MIXED)):
        for size in [(64, 64), SIZES.get(name, (800, 1216))]:  # the first warms up
            step = partial(model.train().train_step, batches.photograph(*size), optimizer)
            training, losses = watch.time(step)
            with torch.no_grad():
                step = partial(model.eval().test_step, batches.photograph(*size))
                prediction, samples = watch.time(step)
    found = samples[0].pred_instances
    rows = np.column_stack([found.bboxes.float(), found.labels, found.scores.float()])
    return Outcome(prediction, training, np.array([x.item() for x in losses.values()]), rows)


def run_transformers(name: str, on_opsc: bool) -> Outcome:
    import torch
    import transformers

    if on_opsc:
        importlib.import_module("opsc.compat").install()
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(out_indices=[2, 3, 4])
    config = transformers.DeformableDetrConfig(backbone_config=backbone, num_labels=80)
    model, watch = transformers.DeformableDetrForObjectDetection(config), Stopwatch()
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    labels = [{"class_labels": torch.tensor([4]), "boxes": torch.tensor([[0.8, 0.3, 0.2, 0.5]])}]

    def train(image: Any) -> Any:
        outputs = model.train()(image, labels=labels)
        outputs.loss.backward()
        optimizer.step()
        return outputs.loss.item()

    for size in [(64, 64), (800, 1216)]:  # the first warms up
        image = batches.photograph(*size)["inputs"][0][None] / 255
        with torch.no_grad():
            prediction, found = watch.time(partial(model.eval(), image))
        training, loss = watch.time(partial(train, image))
    scores, classes = found.logits[0].sigmoid().max(1)
    rows = np.column_stack([found.pred_boxes[0] * size[1], classes, scores])
    return Outcome(prediction, training, np.array([loss]), rows)


def run_openpcdet(name: str, kitti: Path, clone: Path) -> Outcome:
    importlib.import_module("opsc.compat").install(cuda_as_cpu=True)
    os.chdir(clone / "tools")  # its configs name each other from there
    sys.path.append(str(clone))
    import torch
    from pcdet.config import cfg, cfg_from_yaml_file
    from pcdet.datasets import DatasetTemplate
    from pcdet.models import build_network, load_data_to_gpu

    cfg_from_yaml_file(f"cfgs/kitti_models/{OF_OPENPCDET[name]}.yaml", cfg)
    cfg.MODEL.POST_PROCESSING.SCORE_THRESH = 0.0
    torch.manual_seed(0)
    dataset = DatasetTemplate(cfg.DATA_CONFIG, cfg.CLASS_NAMES, False, kitti)
    model = build_network(cfg.MODEL, len(cfg.CLASS_NAMES), dataset)
    optimizer, watch = torch.optim.SGD(model.parameters(), 1e-6), Stopwatch()
    for module in model.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0  # one step sets the statistics

    def new_batch() -> Any:
        boxes = np.load(kitti / "000134_boxes_lidar.npy").astype(np.float32)
        boxes[:, 2] += boxes[:, 5] / 2
        names = np.loadtxt(kitti / "000134_label.txt", str, usecols=0)[: len(boxes)]
        frame = {"points": Lidar(kitti).frame, "gt_boxes": boxes, "gt_names": names}
        batch = dataset.collate_batch([dataset.prepare_data(frame)])
        load_data_to_gpu(batch)
        return batch

    def train(batch: Any) -> None:
        model.train()(batch)[0]["loss"].backward()
        optimizer.step()

    predict = torch.no_grad()(lambda batch: model.eval()(batch))
    predict(new_batch())  # to warm up
    training, _ = watch.time(partial(train, new_batch()))
    prediction, _ = watch.time(partial(predict, new_batch()))
    return Outcome(prediction, training, None, None)


def in_new_process(*call: Any) -> Any:
    """Neither adapter's install() can be undone."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), warnings.simplefilter, ("ignore",)
    ) as pool:
        return pool.submit(*call).result()


def agreement(ours: Outcome, theirs: Outcome) -> list[str]:
    gaps = np.abs(ours.detections[:, None] - theirs.detections)
    same = (gaps <= [0.05] * 4 + [0, 1e-4]).all(2).any(1)
    gap = np.abs(ours.losses - theirs.losses) / np.maximum(np.abs(theirs.losses), 1e-6)
    return [f"{gap.max():.0e}", f"{same.sum()} of {len(same)}"]


def row_of(name: str, kitti: Path, clone: Path) -> str:
    theirs = None
    if name in OF_OPENPCDET:
        ours = in_new_process(run_openpcdet, name, kitti, clone)
    else:
        run = run_transformers if name == OF_TRANSFORMERS else run_mmdet
        ours = in_new_process(run, name, True)
        try:
            theirs = in_new_process(run, name, False)
        except (ImportError, RuntimeError) as error:  # no extension, or no kernel for the dtype
            tqdm.write(f"{name} does not run on mmcv: {error}")
    cells = [name + ", {}x{}".format(*SIZES[name]) if name in SIZES else name]
    for phase in ("prediction", "training"):
        whole, inside = getattr(ours, phase)
        beside = f"{getattr(theirs, phase)[0]:.1f}" if theirs else "Cannot"
        cells += [f"{whole:.1f}", f"{inside / whole:.1%}", beside]
    return f"| {' | '.join([*cells, *(agreement(ours, theirs) if theirs else ['', ''])])} |"
