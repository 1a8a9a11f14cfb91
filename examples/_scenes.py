"""A LiDAR frame and its boxes, from the command line or made up."""

import argparse

import numpy as np
from numpy.typing import NDArray

Scene = tuple[NDArray[np.floating], NDArray[np.floating]]


def made_up_scene() -> Scene:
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


def scene_from_arguments(description: str | None) -> Scene:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("frame", nargs="?", help="KITTI .bin file: float32 x, y, z, reflectance")
    parser.add_argument("boxes", nargs="?", help=".npy file of (x, y, z_bottom, dx, dy, dz, yaw)")
    arguments = parser.parse_args()
    if not arguments.frame:
        return made_up_scene()
    if not arguments.boxes:
        parser.error("a frame needs its boxes")
    return np.fromfile(arguments.frame, np.float32).reshape(-1, 4), np.load(arguments.boxes)
