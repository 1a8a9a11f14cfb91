"""Trains a small PointNet++, without PyTorch, to tell which LiDAR points lie on objects.

The environment variable STEPS sets the length of the training.
"""

import os
from typing import Any

import autograd.numpy as np
from _scenes import scene_from_arguments
from autograd import grad
from autograd.misc.optimizers import adam
from matplotlib.figure import Figure
from tqdm import tqdm

import opsc
import opsc.autograd as ops

STEPS, WIDTH = int(os.environ.get("STEPS", "600")), 24
frame, boxes = scene_from_arguments(__doc__)
points = frame[:, :3].astype(np.float32)
on_object = opsc.points_in_boxes_part(points, boxes) >= 0
# Whole squares of ground are held out: a point's close neighbours would give its label away.
held_out = np.floor(points[:, :2] / 2).astype(int) @ [1, 2] % 4 == 0


def abstraction(cloud: Any, count: int, radius: float) -> tuple[Any, Any, Any]:
    """Centres that cover the cloud, their neighbours, and where those lie from them."""
    centres = cloud[opsc.furthest_point_sample(cloud, count)]
    neighbours, _ = opsc.ball_query(cloud, centres, radius, 16)
    offsets = opsc.grouping_operation(cloud.T, neighbours) - centres.T[..., None]
    return centres, neighbours, offsets / radius


def interpolation(targets: Any, sources: Any) -> tuple[Any, Any]:
    distances, nearest = opsc.three_nn(targets, sources)
    closeness = 1 / (distances + 0.01)
    return nearest, closeness / closeness.sum(1, keepdims=True)


def layer(weights: Any, *inputs: Any) -> Any:
    """Channels come first. The last column of the weights is the bias."""
    joined = np.concatenate(inputs)
    mixed = np.dot(weights[:, :-1], joined.reshape(len(joined), -1)) + weights[:, -1:]
    return (mixed * (mixed > 0)).reshape(-1, *joined.shape[1:])


def logits(weights: list[Any]) -> Any:
    near = layer(weights[0], ops.grouping_operation(own, fine[1]), fine[2]).max(-1)
    wide = layer(weights[1], ops.grouping_operation(near, coarse[1]), coarse[2]).max(-1)
    both = layer(weights[2], near, ops.three_interpolate(wide, *to_fine))
    return (
        np.dot(weights[4][0], layer(weights[3], own, ops.three_interpolate(both, *to_points)))
        + weights[4][1, 0]
    )


def loss(weights: list[Any], step: int) -> Any:
    known = logits(weights)[~held_out, None]
    return 20 * ops.sigmoid_focal_loss(known, np.where(on_object[~held_out], 0, 1), alpha=0.6)


random = np.random.default_rng(0)
order = random.permutation(len(points))  # a ball keeps its first points, which should be any
points, on_object, held_out = points[order], on_object[order], held_out[order]
own = np.float32([points[:, 2] + 1, frame[order, 3]])  # height and reflectance
fine = abstraction(points, 3000, 0.6)
coarse = abstraction(fine[0], 750, 1.5)
to_fine, to_points = interpolation(fine[0], coarse[0]), interpolation(points, fine[0])
shapes = [(WIDTH, 6), (WIDTH, WIDTH + 4), (WIDTH, 2 * WIDTH + 1), (WIDTH, WIDTH + 3), (2, WIDTH)]
start = [random.standard_normal(shape, np.float32) / shape[1] ** 0.5 for shape in shapes]
with tqdm(total=STEPS, unit="step") as bar:
    learned = adam(grad(loss), start, lambda *_: bar.update(), STEPS, step_size=0.01)

found = logits(learned) > 0
for name, part in [("trained on", ~held_out), ("held out", held_out)]:
    iou = (found & on_object)[part].sum() / (found | on_object)[part].sum()
    print(f"{part.sum():,} points {name}, {on_object[part].mean():.0%} on objects: IoU {iou:.2f}")

figure = Figure(figsize=(9, 8), layout="constrained")
axes = figure.subplots()
for label, colour, chosen in [
    ("background", "gainsboro", ~found & ~on_object & ~held_out),
    ("background, held out", "darkgrey", ~found & ~on_object & held_out),
    ("found", "tab:green", found & on_object),
    ("false", "tab:orange", found & ~on_object),
    ("missed", "tab:blue", ~found & on_object),
]:
    axes.scatter(*points[chosen, :2].T, s=2, c=colour, label=label, linewidths=0)
xlim, ylim = np.transpose([boxes[:, :2].min(0) - 6, boxes[:, :2].max(0) + 6])
axes.set(xlim=xlim, ylim=ylim, aspect="equal", xlabel="x (m)", ylabel="y (m)", title="from above")
figure.legend(loc="outside right", markerscale=5)
figure.savefig("point_network.png", dpi=120)
print("saved point_network.png")
