"""Trains and runs one stock model from each family of OpenMMLab's zoos, on opsc and small input.

The weights are random. Each result is saved as it comes, and a second run does only the rest.
"""

import argparse
import collections
import importlib
import json
import logging
import multiprocessing
import os
import re
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from stock_models import build, configs_of, nodes, stock_config
from tqdm import tqdm
from zoo_batches import SIZE, batch_for

import opsc.mmcv

PACKAGES = ["mmdet", "mmdet3d", "mmrotate", "mmseg"]
NOT_FAMILIES = {"_base_", "common"}
# Where the first config that a family lists does not stand for it, or cannot train.
CHOSEN = {
    "mmdet/fast_rcnn": "fast-rcnn_r50_fpn_1x_coco.py",
    "mmdet3d/free_anchor": "pointpillars_hv_fpn_head-free-anchor_sbn-all_8xb4-2x_nus-3d.py",
    "mmdet3d/imvotenet": "imvotenet_stage2_8xb16_sunrgbd-3d.py",
    "mmdet3d/imvoxelnet": "imvoxelnet_2xb4_sunrgbd-3d-10class.py",
}
# Where a stock config cannot run here, whatever its operators.
CHANGED = {
    "mmdet/nas_fcos": {"model.backbone.norm_cfg.eps": 1e-5},  # PyTorch refuses 0
    "mmdet3d/mvfcos3d": {"model.voxel_size": (2.5, 2.5, 0.5)},  # its own grid takes 18 GB
    "mmseg/mobilenet_v3": {"model.data_preprocessor.size": (400, 400)},  # it pools 49 at stride 8
    "mmrotate/sasm_reppoints": {  # its own loss calls .cuda()
        "model.bbox_head.loss_bbox_init.type": "ConvexGIoULoss",
        "model.bbox_head.loss_bbox_refine.type": "ConvexGIoULoss",
    },
}


def config_of(family: str) -> Path | None:
    """The first that its metafile lists, which is usually the smallest."""
    package, name = family.split("/")
    folder = configs_of(package) / name
    listed = [CHOSEN[family]] if family in CHOSEN else []
    for metafile in folder.glob("metafile.y*ml"):
        listed += re.findall(r"Config: *\S*/(\S+\.py)", metafile.read_text("utf-8"))
    present = {path.name: path for path in sorted(folder.rglob("*.py"))}
    return next((present[name] for name in [*listed, *present] if name in present), None)


def small_config(family: str, path: Path) -> Any:
    config = stock_config(family.split("/")[0], path)
    if family.startswith("mmseg"):
        config.model.data_preprocessor.size = (SIZE, SIZE)  # it pads each image to this
        if "img_size" in config.model.get("backbone", {}):
            config.model.backbone.img_size = (SIZE, SIZE)
    config.merge_from_dict(CHANGED.get(family, {}))
    # A small input needs few proposals, unless they are learned.
    for node in nodes(config.model) if "num_proposals" not in str(config.model) else []:
        node.update({key: min(node[key], 32) for key in ("num", "max_per_img") if node.get(key)})
    # Some trackers have no optimizer, and mmengine refuses mixed precision on a CPU.
    wrapper = config.get("optim_wrapper") or {"optimizer": {"type": "SGD", "lr": 0.01}}
    config.optim_wrapper = {k: v for k, v in wrapper.items() if k not in ("type", "loss_scale")}
    return config


def train_and_predict(package: str, config: Any) -> None:
    import torch
    from mmengine import MessageHub

    MessageHub.get_current_instance().update_info_dict({"iter": 0, "epoch": 0})  # as a runner does
    os.chdir(configs_of(package).parent)  # a teacher's config is a path from there
    model, optimizer = build(config)
    if getattr(model, "detector", None) is not None and not hasattr(model, "track_head"):
        # Such trackers have no loss of their own.
        losses = model.detector.train_step(batch_for(package, config, "detector"), optimizer)
    else:
        losses = model.train_step(batch_for(package, config, "train"), optimizer)
    assert losses["loss"].isfinite(), f"the loss is not finite: {losses}"
    assert all(p.isfinite().all() for p in model.parameters()), "a gradient is not finite"
    with torch.no_grad():
        model.eval()
        assert model.test_step(batch_for(package, config, "test")), "no prediction"


def outcome_of(family: str, verbose: bool) -> str:
    if (path := config_of(family)) is None:
        return "the package ships no config"
    try:
        train_and_predict(family.split("/")[0], small_config(family, path))
    except Exception as error:
        if verbose:
            traceback.print_exc(limit=-4)
        return re.sub(r"\s+", " ", f"{type(error).__name__}: {error}")[:300]
    return "ok"


def in_new_process(family: str, verbose: bool) -> str:
    """Forked, so that the packages are imported once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(outcome_of, family, verbose).result()
        except BrokenProcessPool:
            return "the process died"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", default=[""], help="parts of package/family")
    parser.add_argument("--results", type=Path, default="zoo.json", help="default: %(default)s")
    parser.add_argument("--retry", action="store_true", help="run failures again, with tracebacks")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    opsc.mmcv.install()
    importlib.import_module("torch._dynamo")  # or each process would, for its optimizer
    for package in PACKAGES:
        importlib.import_module(f"{package}.utils").register_all_modules(False)
    names = [f"{p}/{f.name}" for p in PACKAGES for f in sorted(configs_of(p).iterdir())]
    families = [
        name
        for name in names
        if name.split("/")[1] not in NOT_FAMILIES and any(f in name for f in arguments.filters)
    ]
    results = json.loads(arguments.results.read_text("utf-8")) if arguments.results.exists() else {}
    done = {name for name in results if results[name] == "ok" or not arguments.retry}
    for family in (progress := tqdm([f for f in families if f not in done], unit="family")):
        progress.set_description(family)
        results[family] = in_new_process(family, arguments.retry)
        arguments.results.write_text(json.dumps(results, indent=1))

    for family in families:
        if results[family] != "ok":
            print(f"{family}: {results[family]}")
    totals = collections.Counter(family.split("/")[0] for family in families)
    for package, total in totals.items():
        good = sum(results[f] == "ok" for f in families if f.startswith(f"{package}/"))
        print(f"{package}: {good} of {total} families run")


if __name__ == "__main__":
    main()
