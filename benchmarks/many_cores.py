"""How much sooner one usual sample ends on many cores: by a model, or on this machine's own.

The model links opsc with many_cores.c in place of its thread pool, which needs GNU ld or lld. It
sees serial steps, too few or uneven tasks, and repeated work, but no memory bandwidth.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

from families import GROUPS
from harness import Run
from scenes import Lidar

import opsc
from opsc import _opsc

ROOT = Path(__file__).parents[1]
ROUNDS = 5
# Each group's workloads, by the start of their names. Those of the backward pass come too.
SAMPLES = {
    "correlation": ["FlowNetC", "PWC-Net 1x32x96x112"],
    "correlation_lookup": ["256x55x128"],
    "sampling": ["flow_warp"],
    "psa_mask": ["collect 97x97 on 49x49"],
    "deformable_attention": ["20,197"],
    "diff_iou_rotated": ["100,000"],
    "roi_align": ["1,000", "100 "],
    "other_roi_pooling": ["deform_roi_pool"],
    "rotated_features": ["roi_align_rotated", "rotated_feature_align"],
    "deform_conv2d": ["256x50x76"],
    "carafe": ["256x50x76"],
    "roiaware_pool3d": ["KITTI frame", "made-up frame"],
    "neighbour_search": ["KITTI, 16 nearest", "made-up, 16 nearest"],
    "grouping": ["128 channels"],
    "sparse_tables": ["submanifold", "stride 2"],
    "sparse_layers": ["64 to 64"],
    "upright_nms": ["10,000 boxes with 80 labels"],
}


def build_model(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stand_in, compiler = folder / "many_cores.o", sysconfig.get_config_var("CC").split()
    source = ["-Icsrc", "benchmarks/many_cores.c"]
    subprocess.run([*compiler, "-O2", "-fPIC", "-c", *source, "-o", stand_in], cwd=ROOT, check=True)
    subprocess.run(
        [sys.executable, "setup.py", "-q", "build", "--build-lib", folder],
        cwd=ROOT,
        env=os.environ | {"LDFLAGS": f"-Wl,--wrap=parallel_for {stand_in}"},
        stdout=subprocess.DEVNULL,
        check=True,
    )


def best_times(run: Run, clock: Callable[[], float], cores: int) -> list[float]:
    """On one thread and on all. The result is freed outside the time, as that is the caller's."""
    times: dict[int, list[float]] = {1: [], cores: []}
    for _ in range(ROUNDS):
        for threads, own in times.items():
            opsc.set_num_threads(threads)
            for _ in range(2):
                start = clock()
                result = run()
                own.append(clock() - start)
                del result
    return [min(own) for own in times.values()]


def report(filters: list[str], lidar: Lidar, clock: Callable[[], float], cores: int) -> None:
    print(f"| Work | One core, ms | {cores} cores, ms | Speed-up |\n|---|--:|--:|--:|")
    for group, starts in SAMPLES.items():
        wanted = list(starts) if any(part in group for part in filters or [""]) else []
        for workload in GROUPS[group](lidar) if wanted else []:
            name = workload.name
            if name.startswith(tuple(wanted)) and "avg of 4" not in name:
                one, many = best_times(workload.run, clock, cores)
                cells = f"{group}: {name}", f"{1e3 * one:.3g}", f"{1e3 * many:.3g}"
                print(f"| {' | '.join(cells)} | {one / many:.1f} |", flush=True)
                if name.startswith(wanted[-1]) and name.endswith("backward"):
                    break  # later ones may be slow to set up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help=f"parts of these names: {', '.join(SAMPLES)}")
    parser.add_argument("--cores", type=int, default=32)
    parser.add_argument("--real", action="store_true", help="time real threads, and not the model")
    parser.add_argument("--kitti", type=Path, help="folder of KITTI files; see docs/testing.md")
    arguments = parser.parse_args()
    module = ctypes.CDLL(_opsc.__file__)
    if arguments.real:
        report(arguments.filters, Lidar(arguments.kitti), time.perf_counter, arguments.cores)
    elif hasattr(module, "seconds_saved"):
        saved, lidar = ctypes.c_double.in_dll(module, "seconds_saved"), Lidar(arguments.kitti)
        report(arguments.filters, lidar, lambda: time.thread_time() - saved.value, arguments.cores)
    else:
        folder = ROOT.resolve() / "build/many_cores"
        build_model(folder)
        environment = os.environ | {"PYTHONPATH": str(folder)}
        subprocess.run([sys.executable, *sys.argv], env=environment, check=True)


if __name__ == "__main__":
    main()
