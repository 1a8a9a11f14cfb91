"""Seeded inputs. LiDAR workloads use KITTI frames if they are given, and made-up ones if not."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

FLOWNETC = (1, 256, 48, 56), {"max_displacement": 10, "dilation_patch": 2}
PWC_NET = (4, 64, 48, 56), {"max_displacement": 4}


def normal(*shape: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def channels_last(array: Floats) -> Floats:
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def sliced(array: Floats) -> Floats:
    """The same values as every second element of a wider array."""
    return np.repeat(array, 2, axis=-1)[..., ::2]


def objects(count: int, image: float = 1024) -> Floats:
    """Rotated boxes of the sizes of vehicles and ships in an aerial image."""
    low, high = [0, 0, 20, 8, -np.pi / 2], [image, image, 70, 25, np.pi / 2]
    return np.random.default_rng(1).uniform(low, high, (count, 5)).astype(np.float32)


def jittered(boxes: Floats, count: int) -> Floats:
    """Detections, 2D or 3D, that each overlap one of the boxes."""
    noisy = boxes[np.arange(count) % len(boxes)]
    noise, axes = normal(*noisy.shape, seed=2), boxes.shape[1] // 2
    noisy[:, :axes] += 0.1 * noise[:, :axes] * noisy[:, axes:-1].min(1, keepdims=True)
    noisy[:, axes:-1] *= np.exp(0.1 * noise[:, axes:-1])
    noisy[:, -1] += 0.1 * noise[:, -1]
    return noisy


def cars(count: int, reach: float) -> Floats:
    low = [0, -reach / 2, -1.8, 3.4, 1.5, 1.4, -np.pi]
    high = [reach, reach / 2, -1.5, 4.6, 1.9, 1.8, np.pi]
    return np.random.default_rng(3).uniform(low, high, (count, 7)).astype(np.float32)


def cloud(count: int, reach: float) -> Floats:
    """Points in no order, which is the hard case for caches and branch prediction."""
    low, high = [0, -reach / 2, -2, 0], [reach, reach / 2, 1, 1]
    return np.random.default_rng(4).uniform(low, high, (count, 4)).astype(np.float32)


def cars_around(points: Floats, count: int) -> Floats:
    """For a scan without labels: car-sized boxes on points that stand up from the road."""
    distance = np.hypot(points[:, 0], points[:, 1])
    raised = points[(distance > 8) & (distance < 40) & (abs(points[:, 2] + 0.8) < 0.4)]
    boxes = cars(count, 1)
    boxes[:, :2] = np.random.default_rng(5).choice(raised[:, :2], count)
    return boxes


class Lidar:
    def __init__(self, kitti: Path | None) -> None:
        self.name = "KITTI" if kitti else "made-up"
        if kitti:
            self.frame = np.fromfile(kitti / "000134.bin", np.float32).reshape(-1, 4)
            self.sweep = np.fromfile(kitti / "000001.bin", np.float32).reshape(-1, 4)
            labelled = np.load(kitti / "000134_boxes_lidar.npy").astype(np.float32)
        else:
            self.frame, self.sweep, labelled = cloud(19_000, 35), cloud(120_000, 70), cars(15, 35)
        self.labelled = labelled
        self.rois = jittered(labelled, 128)
        self.sweep_rois = jittered(cars_around(self.sweep, 15), 128)


def smooth_flow(batch: int, height: int, width: int) -> Floats:
    """Motion of a few pixels."""
    y, x = np.indices((height, width))
    phase = np.arange(2 * batch).reshape(batch, 2, 1, 1)
    return off_whole_pixels(
        5 * np.sin(x / 23 + y / 17 + phase) + 0.3 * normal(batch, 2, height, width)
    )


def moved_grid(batch: int, height: int, width: int) -> Floats:
    return smooth_flow(batch, height, width) + np.indices((height, width), np.float32)[::-1]


def proposals(count: int, objects: int, size: tuple[float, float] = (1216, 800)) -> Floats:
    """Upright boxes in clusters around objects of 16 to 256 pixels, as a detector gives them."""
    random = np.random.default_rng(6)
    centres = random.uniform(0, size, (objects, 2))
    sides = 2 ** (random.uniform(4, 8, (objects, 1)) + random.uniform(-0.5, 0.5, (objects, 2)))
    own = np.arange(count) % objects
    centres = centres[own] + 0.1 * sides[own] * random.standard_normal((count, 2))
    sides = sides[own] * np.exp(0.15 * random.standard_normal((count, 2)))
    return np.hstack([centres - sides / 2, centres + sides / 2]).astype(np.float32)


def distinct_scores(count: int) -> Floats:
    return (np.random.default_rng(0).permutation(count).astype(np.float32) + 1) / count


def pyramid_rois(count: int, height: int, width: int) -> Floats:
    """RoIs in a map's own pixels. A feature pyramid gives a level those of 14 to 28 of them."""
    random = np.random.default_rng(7)
    sides = 14 * 2 ** (
        random.uniform(0, 1, (count, 1)) + random.uniform(-0.5, 0.5, (count, 1)) * [1, -1]
    )
    low = random.uniform(0, 1, (count, 2)) * ((width, height) - sides)
    return np.column_stack([np.zeros(count), low, low + sides]).astype(np.float32)


def off_whole_pixels(coordinates: Floats) -> Floats:
    """Where rounding could cross a kink, peers' gradients would differ from ours."""
    return (np.floor(coordinates) + np.clip(coordinates % 1, 0.02, 0.98)).astype(np.float32)


def encoder_attention(shapes: list[tuple[int, int]], queries: int | None = None) -> list[Any]:
    """Deformable DETR's arguments. In its encoder, each pixel looks a few pixels around itself."""
    sizes = np.array(shapes)
    centres = np.vstack([(np.indices(s)[::-1].reshape(2, -1).T + 0.5) / s[::-1] for s in shapes])
    value = normal(1, len(centres), 8, 32)
    if queries:
        centres = np.random.default_rng(8).random((queries, 2))
    each, extent = (1, len(centres), 8, len(shapes), 4), sizes[:, None, ::-1]
    pixels = off_whole_pixels(centres[:, None, None, None] * extent + 3 * normal(*each, 2, seed=1))
    weights = np.exp(normal(*each, seed=2))
    weights /= weights.sum((3, 4), keepdims=True)
    return [value, sizes, None, ((pixels + 0.5) / extent).astype(np.float32), weights]


def subset(points: Floats, count: int) -> Floats:
    """In random order, as the data loaders of point networks give them."""
    return points[np.random.default_rng(8).permutation(len(points))[:count], :3].copy()


def room(count: int) -> Floats:
    """A dense indoor cloud in metres, from the disparity of scikit-image's Middlebury pair."""
    from skimage.data import stereo_motorcycle

    disparity = stereo_motorcycle()[2]
    y, x = np.nonzero(np.isfinite(disparity))
    depth = 0.193 * 995 / (disparity[y, x] + 31.1)  # the pair's calibration
    points = np.column_stack([(x - 311) / 995 * depth, (y - 255) / 995 * depth, depth])
    return subset(points.astype(np.float32), count)
