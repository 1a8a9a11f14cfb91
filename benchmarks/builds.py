"""Times the same calls in several Pythons that hold different builds of opsc, in turns."""

import argparse
import json
import subprocess

from families import GROUPS
from harness import median_time
from scenes import Lidar

import opsc

ROUNDS = 3
# Each group's workloads, by the start of their names.
ROWS = {
    "psa_mask": "collect 97x97 on 49x49",
    "roiaware_pool3d": "made-up frame",
    "diff_iou_rotated": "100,000",
    "correlation": "FlowNetC",
    "roi_align": "1,000",
    "deform_conv2d": "256x50x76",
    "upright_nms": "10,000 boxes at 0.5",
}


def time_this_build() -> dict[str, float]:
    """The first of each group's workloads that match, and its backward pass."""
    times = {}
    for group, start in ROWS.items():
        first = None
        for workload in GROUPS[group](Lidar(None)):
            first = first or (workload.name if workload.name.startswith(start) else None)
            if first and workload.name in (first, f"{first}, backward"):
                workload.run()
                times[f"{group}: {workload.name}"] = min(median_time(workload.run) for _ in "123")
            if workload.name == f"{first}, backward":
                break
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", help="the others' times are over the first one's")
    pythons = parser.parse_args().pythons
    if not pythons:
        opsc.show_config()
        print(json.dumps(time_this_build()))
        return
    turns: dict[str, list[dict[str, float]]] = {python: [] for python in pythons}
    for python in pythons * ROUNDS:
        *config, times = subprocess.check_output([python, __file__], text=True).splitlines()
        if not turns[python]:
            print(python, *config, sep="\n    ")
        turns[python].append(json.loads(times))
    for row in turns[pythons[0]][0]:
        first, *others = [min(turn[row] for turn in own) for own in turns.values()]
        print(f"| {row} | {1e3 * first:.3g} |", *[f"{time / first:.2f} |" for time in others])


if __name__ == "__main__":
    main()
