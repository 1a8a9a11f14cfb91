"""Writes one run's results into the docs: the tables, the chart and the README's headlines."""

import re
from pathlib import Path
from typing import Any

import models
from families import FAMILIES, GROUPS, title_of
from harness import Row

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs/performance"
# Each headline spans every row of its group that has a peer, but for these, which the fastest
# peers cannot run.
NO_HEADLINE = "10,000 boxes with 80 labels", "nms_match, 10,000 boxes"
HEADLINES = (
    *("psa_mask", "roiaware_pool3d", "diff_iou_rotated", "correlation", "upright_nms"),
    *("rotated_nms", "roi_align", "deform_conv2d", "deformable_attention", "furthest_points"),
    *("neighbour_search", "sparse_encoder"),
)


def figure(value: float) -> str:
    """Two significant digits, or a whole number."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(figure, [min(values), max(values)]))) if values else ""


def fastest_peer(row: Row) -> str:
    return min(row["peers"], key=row["peers"].__getitem__)


def lead(row: Row) -> float:
    return min(row["peers"].values()) / row["ours"]


def with_a_peer(rows: list[Row], backward: bool) -> list[Row]:
    return [row for row in rows if row["peers"] and row["work"].endswith("backward") == backward]


def table(header: str, alignment: str, rows: list[list[str]]) -> str:
    return "\n".join([header, alignment, *[f"| {' | '.join(cells)} |" for cells in rows]])


def section(name: str, rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        ours, peers = row["ours"], sorted(row["peers"].items(), key=lambda item: item[1])
        return [
            row["work"],
            figure(1e3 * ours),
            "; ".join(f"{peer}: {figure(time / ours)}" for peer, time in peers),
            "; ".join(f"{what}: {figure(ours / time)}" for what, time in row["yardsticks"].items()),
        ]

    body = [cells(row) for row in rows]
    columns = [("Work", "---"), ("ms", "--:"), ("Times as fast as", "---"), ("Time over", "---")]
    used = [i for i in range(len(columns)) if any(line[i] for line in body)]
    header, alignment = (f"| {' | '.join(columns[i][part] for i in used)} |" for part in (0, 1))
    text = table(header, alignment, [[line[i] for i in used] for line in body])
    return "\n\n".join(filter(None, [f"## {title_of(name)}", GROUPS[name].__doc__, text]))


def headlines(results: dict[str, Any]) -> str:
    def cells(title: str, rows: list[Row]) -> list[str]:
        rows = [row for row in rows if row["work"] not in NO_HEADLINE]
        forward, backward = with_a_peer(rows, False), with_a_peer(rows, True)
        peers = {fastest_peer(row).partition(",")[0] for row in forward + backward}
        leads = [span([*map(lead, part)]) + "\u00d7" * bool(part) for part in (forward, backward)]
        return [
            title,
            span([1e3 * row["ours"] for row in forward]),
            *leads,
            ", ".join(sorted(peers)),
        ]

    return table(
        "| Operator | Forward time, ms | Forward speed-up | Backward speed-up | Fastest peers |",
        "|---|--:|--:|--:|---|",
        [cells(title_of(group), results[group]) for group in HEADLINES],
    )


def save_chart(results: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    groups = [name for name in GROUPS if any(row["peers"] for row in results[name])]
    groups.sort(key=lambda name: min(lead(row) for row in results[name] if row["peers"]))
    chart = Figure(figsize=(8, 1.2 + 0.24 * len(groups)), layout="constrained")
    axes = chart.subplots()
    for label, marker, backward in [("forward", "o", False), ("backward", "x", True)]:
        dots = [
            (lead(r), y) for y, g in enumerate(groups) for r in with_a_peer(results[g], backward)
        ]
        colours = ["tab:blue" if x >= 1 else "tab:red" for x, _ in dots]
        axes.scatter(*zip(*dots), s=22, c=colours, marker=marker, alpha=0.8)
        axes.scatter([], [], s=22, c="tab:blue", marker=marker, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer, for each workload")
    axes.set_yticks(range(len(groups)), [*map(title_of, groups)])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.margins(y=0.02)
    axes.legend(loc="lower right")
    chart.savefig(FOLDER / "speedups.png", dpi=100)


def fill(page: Path, **blocks: str) -> None:
    """Replaces what stands between `<!-- benchmark: NAME -->` and `<!-- end -->`."""
    text = page.read_text("utf-8")
    for name, block in blocks.items():
        before, _, after = re.split(rf"(?s)<!-- benchmark: {name} -->(.*?)<!-- end -->", text)
        text = f"{before}<!-- benchmark: {name} -->\n\n{block}\n\n<!-- end -->{after}"
    page.write_text(text, "utf-8")


def save(results: dict[str, Any], stamp: str) -> None:
    for family in FAMILIES:
        parts = [
            f"# Performance: {family.__name__}",
            f"{family.__doc__} Written by `benchmarks/run.py`; see [the method](README.md#method).",
            *[section(group.__name__, results[group.__name__]) for group in family.GROUPS],
            stamp,
        ]
        (FOLDER / f"{family.__name__}.md").write_text("\n\n".join(parts) + "\n", "utf-8")
    whole = "\n".join([models.HEADER, *[results[name] for name in models.NAMES]])
    fill(FOLDER / "README.md", stamp=stamp, models=whole)
    fill(FOLDER / "many_cores.md", table=f"{results['many_cores']}\n\n{stamp}")
    fill(ROOT / "README.md", headlines=f"{headlines(results)}\n\n{stamp.partition(' Python')[0]}")
    save_chart(results)
