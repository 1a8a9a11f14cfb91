"""Draws the manual's pictures, each from opsc's own results."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import opsc


def panels(*titles: str, width: float = 3.2, height: float = 3.2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * len(titles), height), layout="constrained")
    row = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, title in zip(row, titles):
        axes.set_title(title, fontsize=10)
        axes.set_aspect("equal")
    return figure, row


def outline(axes: Any, box: Any, **style: Any) -> None:
    axes.fill(*opsc.boxes_to_corners(box).T, **{"fill": False, **style})


def numbered(axes: Any, grid: Any, labels: Any = None) -> None:
    """Cells that are not 0 are coloured, and show their value or their label."""
    axes.imshow(np.where(grid == 0, np.nan, grid), cmap="Pastel1", vmin=1, vmax=10)
    for (row, column), value in np.ndenumerate(grid):
        if value:
            text = labels[int(value) - 1] if labels else f"{value:g}"
            axes.text(column, row, text, ha="center", va="center", fontsize=9)
    axes.set(xticks=range(grid.shape[1]), yticks=range(grid.shape[0]))
    axes.hlines(np.arange(grid.shape[0]) + 0.5, -0.5, grid.shape[1] - 0.5, "0.85")
    axes.vlines(np.arange(grid.shape[1]) + 0.5, -0.5, grid.shape[0] - 0.5, "0.85")


def fitting() -> Figure:
    title = "Gradient descent on opsc.rotated_iou_loss moves each grey box onto its target"
    figure, (axes,) = panels(title, width=8, height=2.3)
    targets = np.array([[4, 3, 4, 1.4, 0.5], [11, 1, 2, 2, -0.6], [18.5, 3, 4.4, 1, -0.4]])
    boxes = np.array([[0, 0.5, 1.5, 1.5, -0.2], [8.5, 4, 3, 0.8, 0.2], [15, 0.3, 1.6, 1.2, 0.4]])
    for step in range(1500):
        if step == 0 or (step % 15 == 0 and step < 450):
            for box in boxes:
                colour = colormaps["viridis"](step / 450) if step else "0.6"
                outline(axes, box, color=colour, fill=not step, linewidth=0.8)
        _, pullback = opsc.vjp(opsc.rotated_iou_loss, boxes, targets, "diou")
        gradient = pullback(1.0)[0]
        rate = 0.05 * (1 - step / 1500) ** 2
        boxes = boxes - rate * gradient / np.linalg.norm(gradient, axis=1, keepdims=True).clip(1e-9)
    for box, iou in zip(targets, opsc.diff_iou_rotated_2d(boxes, targets)):
        outline(axes, box, color="tab:red", linewidth=2)
        axes.text(box[0], -1.3, f"IoU {iou:.2f}", ha="center", color="tab:red")
    axes.set_ylim(-1.5, 5.4)
    axes.set_axis_off()
    return figure


def box_angle() -> Figure:
    titles = "angle = 0.5, in an image", "The same box, with y up", "A box at z = 0, from the side"
    figure, (*flat, side) = panels(*titles)
    box = [0, 0, 4, 2, 0.5]
    corners = opsc.boxes_to_corners(box)
    for axes in flat:
        outline(axes, [*box[:4], 0], color="0.7", linestyle=":")
        outline(axes, box, color="tab:blue", linewidth=2)
        axes.annotate("", corners[[0, 3]].mean(0), (0, 0), arrowprops={"arrowstyle": "->"})
        axes.text(*(0.5 * corners[[0, 3]].mean(0) + [-0.2, 0.4]), "w/2", ha="center", va="center")
        for number, corner in enumerate(1.15 * corners):
            axes.text(*corner, number, ha="center", va="center", color="tab:blue")
        axes.set(xlim=(-3, 3), ylim=(-3, 3), xlabel="x", ylabel="y")
    flat[0].invert_yaxis()
    x, z = np.mgrid[-2.875:3:0.25, -2.875:3:0.25].reshape(2, -1)
    points = np.column_stack([x, 0 * x, z])
    for origin, marker, size in [("center", "s", 40), ("bottom", ".", 20)]:
        inside = opsc.points_in_boxes_part(points, [[0, 0, 0, 4, 2, 2, 0]], z_origin=origin) == 0
        side.scatter(x[inside], z[inside], size, marker=marker, label=f'inside, by "{origin}"')
    side.set(xlim=(-3, 3), ylim=(-3, 3), xlabel="x", ylabel="z")
    side.legend(loc="lower center", fontsize=9, title="z_origin")
    return figure


def roi_align() -> Figure:
    """On a ramp, a bin of one sample gives that sample's place."""
    figure, row = panels("aligned=True", "aligned=False", width=3.8, height=3.4)
    ramps = np.indices((6, 7), float)[None, ::-1]
    for axes, aligned in zip(row, [True, False]):
        x, y = opsc.roi_align(ramps, [[0, 1, 1, 5.6, 4.6]], 4, 1, 1, aligned=aligned)[0]
        axes.scatter(*(ramps[0] + 0.5), 12, "0.7", marker="+", label="pixels' centres")
        axes.scatter(x + 0.5, y + 0.5, 16, "tab:red", label="samples")
        axes.hlines([1, 2.8, 4.6], 1, 5.6)
        axes.vlines([1, 3.3, 5.6], 1, 4.6, label="the RoI's bins")
        axes.set(xlim=(0, 7), ylim=(6, 0), xticks=range(8))
        axes.grid(color="0.9")
        axes.set_axisbelow(True)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def psa_mask() -> Figure:
    figure, (given, *results) = panels("input: only position 2 has a mask", "collect", "distribute")
    masks = np.zeros((1, 3, 1, 5))
    masks[0, :, 0, 2] = 1, 2, 3
    numbered(given, masks[0, :, 0])
    given.set(xlabel="position", ylabel="channel: left, self, right")
    for axes in results:
        numbered(axes, opsc.psa_mask(masks, axes.get_title(), (1, 3))[0, :, 0])
        axes.set(xlabel="position", ylabel="channel")
    return figure


def correlation() -> Figure:
    """The gradient of input2 shows which of its pixels each cell has read."""
    settings: list[dict[str, Any]] = [
        {"max_displacement": 1},
        {"max_displacement": 1, "dilation_patch": 2},
        {"patch_size": (1, 4), "offset": (0, -2)},
    ]
    figure, row = panels(
        *[", ".join(f"{k}={v}" for k, v in s.items()) for s in settings], width=3.5
    )
    ones = np.ones((1, 1, 7, 7))
    for axes, options in zip(row, settings):
        output, pullback = opsc.vjp(opsc.correlation, ones, ones, **options)
        cells, grad = [*np.ndindex(output.shape[1:3])], np.zeros_like(output)
        grad[0, :, :, 3, 3].flat = np.arange(len(cells)) + 1
        numbered(axes, pullback(grad)[1][0, 0], [f"{p},{q}" for p, q in cells])
        outline(axes, [3, 3, 1, 1, 0], linewidth=2, zorder=3)
        axes.set(xlabel="x", ylabel="y")
    return figure


def roiaware_pool3d() -> Figure:
    titles = "Points and their features, from above", 'out_size=(4, 2, 1), mode="max"'
    figure, (scene, result) = panels(*titles, width=4.2)
    random, roi = np.random.default_rng(5), np.array([0, 0, 0, 4, 2, 1, 0.5])
    lattice = np.mgrid[-2.6:2.7:0.65, -1.8:1.9:0.6, 0.5:1].reshape(3, -1).T
    points = lattice + random.uniform(-0.18, 0.18, lattice.shape)
    features = random.integers(1, 10, (len(points), 1)).astype(float)
    pooled, pullback = opsc.vjp(opsc.roiaware_pool3d, [roi], points, features, (4, 2, 1))
    inside = opsc.points_in_boxes_part(points, [roi]) == 0
    for (x, y, _), (value,), is_in, (wins,) in zip(points, features, inside, pullback(1.0)[2]):
        style = {"color": "tab:red", "weight": "bold"} if wins else {"alpha": 0.3 + 0.7 * is_in}
        scene.text(x, y, f"{value:g}", ha="center", va="center", **style)
    for i, j in np.ndindex(4, 2):
        centre = complex(i - 1.5, j - 0.5) * np.exp(1j * roi[6])
        outline(scene, [centre.real, centre.imag, 1, 1, roi[6]], color="tab:blue", linewidth=0.7)
    scene.set(xlim=(-3, 3), ylim=(-2.2, 2.2), xlabel="x", ylabel="y")
    numbered(result, pooled[0, :, :, 0, 0].T)
    result.set(xlabel="voxel along the box's x", ylabel="along its y", ylim=(-0.5, 1.5))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="docs/pictures, for the manual")
    folder = parser.parse_args().folder
    for draw in (fitting, box_angle, roi_align, psa_mask, correlation, roiaware_pool3d):
        draw().savefig(folder / f"{draw.__name__}.png", dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    main()
