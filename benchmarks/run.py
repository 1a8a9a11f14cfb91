"""Benchmarks opsc beside its peers. docs/performance/README.md explains the method."""

import argparse
import re
from pathlib import Path

import attention
import boxes
import convolution
import losses
import matching
import neighbours
import points
import polygons
import proportion
import regions
import scaling
import sparse
import upright
from harness import Result, measure
from scenes import Lidar
from tqdm import tqdm

import opsc

FAMILIES = (
    attention,
    matching,
    upright,
    boxes,
    polygons,
    regions,
    convolution,
    losses,
    points,
    neighbours,
    sparse,
    scaling,
    proportion,
)
GROUPS = {group.__name__: group for family in FAMILIES for group in family.GROUPS}


def table(results: list[Result]) -> str:
    """Markdown, with one row for each workload."""
    rows: dict[tuple[str, str], list[str]] = {}
    for result in results:
        workload, milliseconds, rival, ratio, target = result.cells()
        rows.setdefault((workload, milliseconds), []).append(
            f"{rival}: {ratio}" + f" ({target})" * bool(target)
        )
    lines = [f"| {name} | {time} | {'<br>'.join(cells)} |" for (name, time), cells in rows.items()]
    return "\n".join(["| Work | ms | Beside |", "|---|--:|---|", *lines])


def section(name: str, results: list[Result]) -> str:
    return "\n\n".join(filter(None, [f"## {name}", GROUPS[name].__doc__, table(results)]))


def save_pages(groups: dict[str, list[Result]], folder: Path) -> None:
    """A page for each family whose groups have all been run."""
    for family in FAMILIES:
        names = [group.__name__ for group in family.GROUPS]
        if set(names) <= set(groups):
            title = f"# Performance: {family.__name__}"
            note = f"{family.__doc__} Written by `benchmarks/run.py`; see [the method](README.md)."
            parts = [title, note, *[section(name, groups[name]) for name in names]]
            (folder / f"{family.__name__}.md").write_text("\n\n".join(parts) + "\n")


def save_chart(folder: Path) -> None:
    """Each forward workload's lead over its fastest peer, read from the pages."""
    from matplotlib.figure import Figure

    leads: dict[str, tuple[float, str]] = {}
    for family in FAMILIES:
        page = (folder / f"{family.__name__}.md").read_text("utf-8")
        for group, rows in re.findall(r"(?ms)^## (\w+)$(.*?)(?=^##|\Z)", page):
            for work, cells in re.findall(r"(?m)^\| (.*?) \| \S+ \| (.*) \|$", rows):
                found = re.findall(r"([^>]+): ([\d,.]+)x the speed", cells)
                peers = [
                    (float(x.replace(",", "")), name) for name, x in found if "gemm" not in name
                ]
                if peers and "backward" not in work:
                    leads[f"{group}: {work}"] = min(peers)
    names = sorted(leads, reverse=True)
    figure = Figure(figsize=(10, 1 + 0.24 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, [leads[name][0] - 1 for name in names], left=1)
    for row, name in enumerate(names):
        lead, peer = leads[name]
        axes.text(1.05 * max(lead, 1), row, f"{lead:.1f}x {peer}", va="center", fontsize=8)
    axes.set(xscale="log", xlabel="opsc's speed over the fastest peer, forward")
    axes.set_xlim(0.8 * min(leads.values())[0], 8 * max(leads.values())[0])
    axes.margins(y=0.01)
    axes.tick_params(labelsize=8)
    figure.savefig(folder / "speedups.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help=f"parts of these names: {', '.join(GROUPS)}")
    parser.add_argument("--kitti", type=Path, help="folder of KITTI files; see docs/testing.md")
    parser.add_argument("--without", action="append", default=[], help="leave out this rival")
    parser.add_argument("--save", type=Path, help="folder for the families' tables, and a chart")
    arguments = parser.parse_args()
    chosen = [name for name in GROUPS if any(part in name for part in arguments.filters or [""])]
    if not chosen:
        parser.error(f"no group matches; there are {', '.join(GROUPS)}")

    opsc.show_config()
    lidar, skipped = Lidar(arguments.kitti), set[str]()
    results: dict[str, list[Result]] = {}
    for name in (progress := tqdm(chosen, unit="group", leave=False)):
        results[name] = []
        for workload in GROUPS[name](lidar):
            progress.set_description(f"{name}: {workload.name}")
            workload.rivals = [r for r in workload.rivals if r.name not in arguments.without]
            results[name] += measure(workload, skipped.add)
        progress.write(f"\n{section(name, results[name])}")
        if arguments.save:
            save_pages(results, arguments.save)
    for reason in sorted(skipped):
        print(f"\nskipped {reason}")
    if arguments.save:
        save_chart(arguments.save)


if __name__ == "__main__":
    main()
