"""Pools a LiDAR frame for each box, and sends a gradient back to the points."""

import numpy as np
from _scenes import scene_from_arguments
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

import opsc

frame, boxes = scene_from_arguments(__doc__)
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
