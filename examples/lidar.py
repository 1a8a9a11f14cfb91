"""Pools a LiDAR frame for each box, and sends a gradient back to the points."""

import argparse

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

import opsc


def made_up_scene() -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Eight car-sized clusters above a flat road."""
    random = np.random.default_rng(0)
    boxes = random.uniform(
        [0, -12, -1.6, 3.5, 1.6, 1.4, -3], [2, 12, -1.6, 4.5, 1.9, 1.7, 3], (8, 7)
    )
    boxes[:, 0] += 5 * np.arange(1, 9)
    clouds = [random.uniform([0, -18, -1.75], [48, 18, -1.65], (8000, 3))]
    for x, y, z, dx, dy, dz, yaw in boxes:
        u, v, w = random.uniform(-0.5, 0.5, (3, 300))
        ground = x + 1j * y + (u * dx + 1j * v * dy) * np.exp(1j * yaw)
        clouds.append(np.column_stack([ground.real, ground.imag, z + (w + 0.5) * dz]))
    points = np.concatenate(clouds)
    return np.column_stack([points, random.random(len(points))]), boxes


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("frame", nargs="?", help="KITTI .bin file: float32 x, y, z, reflectance")
parser.add_argument("boxes", nargs="?", help=".npy file of (x, y, z_bottom, dx, dy, dz, yaw)")
arguments = parser.parse_args()
if arguments.frame and not arguments.boxes:
    parser.error("a frame needs its boxes")
if arguments.frame:
    frame, boxes = np.fromfile(arguments.frame, np.float32).reshape(-1, 4), np.load(arguments.boxes)
else:
    frame, boxes = made_up_scene()

points = frame[:, :3]
features = np.column_stack([np.ones(len(frame)), frame[:, 3]])  # occupancy and reflectance
pooled, pullback = opsc.vjp(opsc.roiaware_pool3d, boxes, points, features, 14, mode="avg")
share = pullback(np.ones_like(pooled))[2][:, 1]
inside = opsc.points_in_boxes_all(points, boxes)
print(f"{len(boxes)} boxes hold {inside.sum():,} of {len(points):,} points")
print(f"{pooled[..., 0].sum():,.0f} voxels are occupied ({pooled[..., 0].mean():.1%})")
print(f"{np.count_nonzero(share):,} points receive a gradient, which sums to {share.sum():,.0f}")

figure = Figure(figsize=(12, 6), layout="constrained")
scene, side = figure.subplots(1, 2, width_ratios=[2, 1])
corners, reached = opsc.boxes_to_corners(boxes[:, [0, 1, 3, 4, 6]]), share > 0
scene.scatter(*points[:, :2].T, s=0.3, c="lightgrey")
dots = scene.scatter(*points[reached, :2].T, s=3, c=share[reached], vmin=0, cmap="plasma_r")
scene.add_collection(PolyCollection(corners, facecolors="none", edgecolors="black", linewidths=0.7))
xlim, ylim = np.transpose([corners.min((0, 1)) - 4, corners.max((0, 1)) + 4])
scene.set(xlim=xlim, ylim=ylim, aspect="equal", xlabel="x (m)", ylabel="y (m)", title="from above")
figure.colorbar(dots, label="gradient: 1 over the points in its voxel")
side.imshow(pooled[inside.sum(0).argmax(), ..., 0].sum(1).T, origin="lower", cmap="Greys")
side.set(title="the fullest box's voxels, from the side", xlabel="length", ylabel="height")
figure.savefig("lidar.png")
print("saved lidar.png")
