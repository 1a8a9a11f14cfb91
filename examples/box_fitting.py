"""Fits rotated boxes by gradient descent: on IoU from nearby, and on DIoU from disjoint starts."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

import opsc

Boxes = NDArray[np.float64]


def fit(boxes: Boxes, targets: Boxes, mode: str, steps: int = 1500) -> tuple[Boxes, list[float]]:
    """Takes steps of falling length, since the loss has a kink at its minimum."""
    boxes, velocity, history = boxes.copy(), np.zeros_like(boxes), []
    for length in np.geomspace(0.2, 0.002, steps):
        loss, pullback = opsc.vjp(opsc.rotated_iou_loss, boxes, targets, mode)
        gradient = pullback(np.ones_like(loss))[0]
        gradient /= np.linalg.norm(gradient, axis=1, keepdims=True) + 1e-12
        velocity += 0.1 * (gradient - velocity)
        boxes -= length * velocity
        history.append(opsc.diff_iou_rotated_2d(boxes, targets).mean())
    return boxes, history


random = np.random.default_rng(0)
targets = random.uniform([0, 0, 3, 1, -1.5], [1, 1, 5, 2.5, 1.5], (12, 5))
targets[:, :2] += 14 * np.column_stack(np.divmod(np.arange(12), 3))
nearby = targets + random.normal(0, [0.4, 0.4, 0.4, 0.2, 0.25], targets.shape)
disjoint = nearby + np.array([5, 5, 0, 0, 0])

figure = Figure(figsize=(15, 4.5), layout="constrained")
*scenes, curves = figure.subplots(1, 3)
for axes, (name, start, mode) in zip(
    scenes, [("IoU from nearby", nearby, "linear"), ("DIoU from disjoint", disjoint, "diou")]
):
    fitted, history = fit(start, targets, mode)
    before = opsc.diff_iou_rotated_2d(start, targets).mean()
    print(f"{name}: mean IoU {before:.3f} to {history[-1]:.4f}")
    for label, boxes, face, edge in [
        ("target", targets, "lightgrey", "none"),
        ("start", start, "none", "tab:red"),
        ("fitted", fitted, "none", "tab:blue"),
    ]:
        axes.add_collection(
            PolyCollection(
                opsc.boxes_to_corners(boxes), label=label, facecolors=face, edgecolors=edge
            )
        )
    axes.set(title=name, aspect="equal", xlim=(-4, 52), ylim=(-4, 38))
    curves.plot(history, label=name)
scenes[0].legend(ncols=3, loc="upper center")
curves.set(xlabel="step", ylabel="mean IoU")
curves.legend()
figure.savefig("box_fitting.png")
print("saved box_fitting.png")
