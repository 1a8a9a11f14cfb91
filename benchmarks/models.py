"""Times whole stock models on opsc, and beside the full mmcv's CPU build where they run on it."""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import opsc.mmcv
from opsc._core.call import Call

sys.path.append(str(Path(__file__).parents[1] / "tools"))
import batches
import stock_models

MODELS = {
    **{name: ("mmdet", config) for name, config in stock_models.IMAGE_DETECTORS.items()},
    "VoteNet": ("mmdet3d", stock_models.POINT_NETWORKS["VoteNet"]),
    "Part-A2": ("mmdet3d", stock_models.SPARSE_NETWORKS["Part-A2"]),
    "Oriented R-CNN": ("mmrotate", stock_models.AERIAL_DETECTORS["Oriented R-CNN"]),
}
HEADER = """\
| Model | Prediction, s | In opsc | On mmcv, s | Training step, s | In opsc | On mmcv, s \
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

    def best_of_two(
        self, run: Callable[[Any], Any], new_batch: Callable[[], Any]
    ) -> tuple[tuple[float, float], Any]:
        """The better time, and the first result."""
        times, results = [], []
        for _ in range(2):
            batch = new_batch()
            self.inside, start = 0.0, time.perf_counter()
            results.append(run(batch))
            times.append((time.perf_counter() - start, self.inside))
        return min(times), results[0]


def batch_of(name: str, kitti: Path) -> Any:
    """One sample of the model's usual size."""
    if name == "VoteNet":
        return batches.room_with_heights()
    if name == "Part-A2":
        return batches.kitti_frame(kitti, batches.KITTI_CLASSES)
    if name == "Oriented R-CNN":
        return batches.aerial_tile(1024)
    return batches.photograph(*(640, 640) if name == "RTMDet" else (800, 1216), "Mask" in name)


def run_model(name: str, kitti: Path, on_opsc: bool) -> Outcome:
    import torch
    from mmengine import MMLogger

    if on_opsc:
        opsc.mmcv.install()
    MMLogger.get_instance("models", log_level="ERROR")
    model, optimizer = stock_models.build(stock_models.stock_config(*MODELS[name]))
    watch, new_batch = Stopwatch(), partial(batch_of, name, kitti)
    training, losses = watch.best_of_two(
        lambda batch: model.train_step(batch, optimizer), new_batch
    )
    with torch.no_grad():
        prediction, samples = watch.best_of_two(model.eval().test_step, new_batch)
    found = samples[0].pred_instances
    rows = np.column_stack([found.bboxes, found.labels, found.scores]) if found else None
    return Outcome(prediction, training, np.array([x.item() for x in losses.values()]), rows)


def in_new_process(*arguments: Any) -> Outcome:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run_model, *arguments).result()


def row_of(name: str, kitti: Path) -> str:
    ours = in_new_process(name, kitti, True)
    try:
        theirs = in_new_process(name, kitti, False)
    except (ImportError, RuntimeError, AssertionError) as error:  # no extension, or no CPU kernel
        tqdm.write(f"{name} does not run on mmcv: {error}")
        theirs = None
    cells = [name]
    for phase in ("prediction", "training"):
        whole, inside = getattr(ours, phase)
        beside = f"{getattr(theirs, phase)[0]:.2f}" if theirs else "Fails"
        cells += [f"{whole:.2f}", f"{inside / whole:.1%}", beside]
    if theirs:
        gaps = np.abs(ours.detections[:, None] - theirs.detections)
        same = (gaps <= [0.05] * (gaps.shape[2] - 2) + [0, 1e-4]).all(2).any(1)
        gap = np.abs(ours.losses - theirs.losses) / np.maximum(np.abs(theirs.losses), 1e-6)
        cells += [f"{gap.max():.0e}", f"{same.sum()} of {len(same)}"]
    return f"| {' | '.join(cells if theirs else [*cells, '', ''])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", default=[""], help="parts of the models' names")
    parser.add_argument("--kitti", type=Path, help="folder of KITTI files, which Part-A2 needs")
    arguments = parser.parse_args()
    names = [name for name in MODELS if any(part in name for part in arguments.filters)]
    if "Part-A2" in names and not arguments.kitti:
        parser.error("Part-A2 needs --kitti; see docs/testing.md")
    print(HEADER)
    for name in tqdm(names, unit="model", leave=False):
        tqdm.write(row_of(name, arguments.kitti))


if __name__ == "__main__":
    main()
