"""Pooling and growing regions. The last region lies on the last image's last pixel."""

from collections.abc import Iterator

import numpy as np

from opsc._core.checks import Array
from opsc.testing._cases.case import Cases, Draw, case
from opsc.testing._cases.sizes.axes import Sizes, sampling, sizes


def _boxes(draw: Draw, image: Array, *shape: int) -> Array:
    """A few pixels wide, as a reference takes time for each."""
    extent = np.array(image.shape[:1:-1])
    low = draw.uniform(0, extent - 2, *shape, 2)
    low[..., -1, :] = extent - draw.uniform(2.2, 2.4, *shape[:-1], 2)
    return np.concatenate([low, low + draw.uniform(1.5, 1.9, *shape, 2)], -1)


def _poolings(draw: Draw, channels: int = 1) -> Iterator[tuple[Sizes, Array, Array, Array]]:
    """Each with its images, and its regions' image indices and corners."""
    for n in sizes("bin_rows", "bin_columns", "images", "regions*", "channels", "rows columns"):
        image = draw.normal(n.images, channels * n.channels, n.rows + 2, n.columns + 2)
        yield n, image, draw.indices(n.images, n.regions), _boxes(draw, image, n.regions)


def roi_align(draw: Draw) -> Cases:
    for n, image, *rois in _poolings(draw):
        yield sampling(n.name, image, np.column_stack(rois), (n.bin_rows, n.bin_columns))
    image = draw.normal(1, 2, 75, 77)
    yield sampling("69 by 71 pixels in a bin", image, [[0, 3.3, 2.6, 74.1, 71.2]], 1)


prroi_pool = roi_align


def roi_pool(draw: Draw) -> Cases:
    """Its regions reach one pixel further."""
    for each in roi_align(draw):
        image, rois, bins = each.args
        yield case(each.name, image, rois - [0, 0, 0, 0.75, 0.75], bins)


def deform_roi_pool(draw: Draw) -> Cases:
    for n, image, *rois in _poolings(draw):
        bins = n.bin_rows, n.bin_columns
        yield sampling(n.name, image, np.column_stack(rois), draw.normal(n.regions, 2, *bins), bins)


def _rotated_poolings(draw: Draw, channels: int) -> Cases:
    for n, image, owners, boxes in _poolings(draw, channels):
        centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        rois = np.column_stack([owners, centres, sides, draw.uniform(-3, 3, n.regions)])
        options = {"num_orientations": channels} if channels > 1 else {}
        yield sampling(n.name, image, rois, (n.bin_rows, n.bin_columns), **options)


def roi_align_rotated(draw: Draw) -> Cases:
    return _rotated_poolings(draw, 1)


def riroi_align_rotated(draw: Draw) -> Cases:
    yield from _rotated_poolings(draw, 3)
    image, rois = draw.normal(1, 67, 4, 5), [[0, 2.2, 1.7, 3, 2, 0.5]]
    yield sampling("67 orientations", image, rois, 2, num_orientations=67)


def bezier_align(draw: Draw) -> Cases:
    outline = np.array([[0, 1, 2, 3, 3, 2, 1, 0], [0, 0, 0, 0, 3, 3, 3, 3]]).T / 3
    for n, image, owners, boxes in _poolings(draw):
        low, high = boxes[:, None, :2], boxes[:, None, 2:]
        points = low + outline * (high - low) + draw.uniform(0, 0.2, n.regions, 8, 2)
        curves = np.column_stack([owners, points.reshape(-1, 16)])
        yield sampling(n.name, image, curves, (n.bin_rows, n.bin_columns))


def border_align(draw: Draw) -> Cases:
    for n in sizes("images", "channels", "boxes*", "samples", "rows columns"):
        image = draw.normal(n.images, 4 * n.channels, n.rows + 2, n.columns + 2)
        boxes = _boxes(draw, image, n.images, n.boxes) - 0.75  # no side is clamped flat
        boxes[..., :2] = boxes[..., :2].clip(0.05)
        yield sampling(n.name, image, boxes, n.samples)


def rotated_feature_align(draw: Draw) -> Cases:
    for n in sizes("images", "channels", "rows", "columns"):
        shape = n.images, n.rows, n.columns
        centres = 8 * draw.inside([n.columns, n.rows], *shape, 2)
        boxes = np.concatenate([centres, draw.uniform([4, 4, -3], [16, 16, 3], *shape, 3)], -1)
        yield sampling(n.name, draw.normal(n.images, n.channels, n.rows, n.columns), boxes)


def _seeds(draw: Draw, n: Sizes) -> Array:
    shape = n.rows + 2, n.columns + 2
    labels = draw.integers(1, max(n.regions, 4), *shape) * (draw.uniform(0, 1, *shape) < 0.15)
    labels[-1, -1] = max(n.regions, 4) - 1
    return labels.astype(np.int32)


def contour_expand(draw: Draw) -> Cases:
    for n in sizes("masks", "rows", "columns"):
        labels = _seeds(draw, n)
        if n.masks > 64:  # each mask settles one race: it gives the right seed a head start
            labels = np.tile(np.array([[2, 0, 0, 0, 1]], np.int32), n.masks)
            freed_by = np.arange(n.masks).repeat(5) - np.tile([0, 1, 0, 0, 0], n.masks)
            masks = np.arange(n.masks)[:, None, None] <= freed_by
        else:
            shares = np.linspace(0.9, 0.1, n.masks)[:, None, None]
            masks = draw.uniform(0, 1, *labels.shape) < shares
        yield case(n.name, (masks | (labels > 0)).astype(np.uint8), labels)


def pixel_group(draw: Draw) -> Cases:
    for n in sizes("channels", "rows", "columns", "regions"):
        labels = _seeds(draw, n)
        score, embedding = draw.uniform(0, 1, *labels.shape), draw.normal(*labels.shape, n.channels)
        mask, contour = (score > 0.1) | (labels > 0), (labels > 0).astype(np.uint8)
        distance = 1.4 * n.channels**0.5
        yield case(n.name, score, mask, embedding, labels, contour, max(n.regions, 4), distance)
