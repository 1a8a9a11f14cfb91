"""Benchmarks opsc beside its peers. docs/performance/README.md explains the method."""

import argparse
import importlib.metadata
import json
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cpuinfo
import models
import pages
from families import GROUPS
from harness import Row, measure
from scenes import Lidar
from tqdm import tqdm

import opsc
from opsc import _opsc

ROOT = Path(__file__).resolve().parents[1]
JOURNAL = ROOT / "build/benchmark.json"
PEERS = (
    "numpy torch torchvision mmcv mmdet openvino spconv scipy shapely opencv-python-headless "
    "powerboxes lsnms fpsample pykdtree transformers"
)


def stamp() -> str:
    """All that must stay the same for a run to go on after a stop."""
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.check_output(describe, cwd=ROOT, text=True).strip()
    cpu = "{brand_raw} (family {family}, model {model})".format_map(cpuinfo.get_cpu_info())
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PEERS.split())
    return (
        f"Commit {commit}, on {cpu}, with {opsc.get_num_threads()} threads and "
        f"`{_opsc.get_isa_name(_opsc.get_isa())}`. Python {platform.python_version()}, {versions}."
    )


def time_group(name: str, lidar: Lidar) -> list[Row]:
    workloads = tqdm(GROUPS[name](lidar), unit="row", leave=False)
    return [measure(workload, lambda why: tqdm.write(f"skipped {why}")) for workload in workloads]


def model_many_cores(kitti: Path) -> str:
    script = Path(__file__).with_name("many_cores.py")
    return subprocess.check_output([sys.executable, script, "--kitti", kitti], text=True).strip()


def run_and_save(steps: dict[str, Callable[[], Any]]) -> None:
    journal = json.loads(JOURNAL.read_text("utf-8")) if JOURNAL.exists() else {}
    if journal.get("stamp") != (now := stamp()):
        journal = {"stamp": now, "seconds": 0, "results": {}}
    left = [name for name in steps if name not in journal["results"]]
    JOURNAL.parent.mkdir(exist_ok=True)
    for name in (progress := tqdm(left, total=len(steps), initial=len(steps) - len(left))):
        progress.set_description(name)
        start = time.perf_counter()
        journal["results"][name] = steps[name]()
        journal["seconds"] += time.perf_counter() - start
        JOURNAL.with_suffix(".new").write_text(json.dumps(journal), "utf-8")
        JOURNAL.with_suffix(".new").replace(JOURNAL)
    pages.save(journal["results"], f"{now} The run took {journal['seconds'] / 60:.0f} minutes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="print only the steps with these in their names")
    parser.add_argument("--kitti", type=Path, help="folder of KITTI files; see docs/testing.md")
    parser.add_argument("--openpcdet", type=Path, help="a clone of OpenPCDet")
    parser.add_argument("--gpu", action="store_true", help="print the GPU's table; see docs/gpu.md")
    arguments = parser.parse_args()
    kitti, clone = (path and path.resolve() for path in (arguments.kitti, arguments.openpcdet))
    lidar = Lidar(kitti)
    if arguments.gpu:
        return importlib.import_module("gpu").main(arguments.filters, lidar)
    steps: dict[str, Callable[[], Any]] = {
        **{name: partial(time_group, name, lidar) for name in GROUPS},
        **{name: partial(models.row_of, name, kitti, clone) for name in models.NAMES},
        "many_cores": partial(model_many_cores, kitti),
    }
    filters = arguments.filters or [""]
    chosen = [name for name in steps if any(part in name for part in filters)]
    if not chosen:
        parser.error(f"no step matches; there are {', '.join(steps)}")
    if {*chosen} & {*models.OF_OPENPCDET, "many_cores"} and not (kitti and clone):
        parser.error("these steps need --kitti and --openpcdet")
    if not arguments.filters:
        return run_and_save(steps)
    opsc.show_config()
    for name in chosen:
        result = steps[name]()
        print(f"\n{pages.section(name, result) if name in GROUPS else result}")
    return None


if __name__ == "__main__":
    main()
