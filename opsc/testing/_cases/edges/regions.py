"""Cases for pooling and growing regions. The image is 6 pixels high and 9 wide."""

from typing import Any

import numpy as np

from opsc._core.checks import Array
from opsc.testing._cases.case import Cases, Draw, case, emptied, kinked, tied

# On the image's edges, across them, outside, below a pixel, without area, and twice the same.
_AWKWARD: list[Any] = [
    [0.0, 0, 0, 9, 6],
    [1, -2.25, -1.75, 3.5, 2.25],
    [1, 6.25, 3.75, 11.5, 8.25],
    [0, 14, 12, 18, 15],
    [0, 2.25, 3.25, 2.5, 3.75],
    [1, 3, 2, 3, 2],
    *[[0, 1, 1, 5, 5]] * 2,
]


def _rois(draw: Draw) -> Array:
    corners = draw.uniform([0.5, 0.5, 4, 3], [3, 2, 8, 5], 4, 4)
    return np.column_stack([[1, 0, 1, 1], corners])


def _poolings(image: Array, rois: Array, awkward: Any, doubled: Any) -> Cases:
    """`doubled` says which columns are lengths."""
    yield (usual := case("usual", image, rois, 2))
    yield case("an oblong output", image, rois, (2, 3))
    yield case("a spatial scale", image, rois * np.add(doubled, 1), 3, spatial_scale=0.5)
    yield case("borders, and tiny regions", image, awkward, 2)
    yield emptied(usual, 1)


def roi_align(draw: Draw) -> Cases:
    image, rois = draw.normal(2, 3, 6, 9), _rois(draw)
    yield from _poolings(image, rois, _AWKWARD, [0, 1, 1, 1, 1])
    yield case("a sampling ratio", image, rois, 2, sampling_ratio=3)
    yield case("not aligned", image, _AWKWARD, 2, aligned=False)
    yield case("maxima", image, rois, 2, sampling_ratio=2, pool_mode="max")


def roi_pool(draw: Draw) -> Cases:
    rois = _rois(draw)
    yield from _poolings(draw.normal(2, 3, 6, 9), rois, _AWKWARD, [0, 1, 1, 1, 1])
    yield tied("tied maxima", draw.whole(-3, -1, 2, 3, 6, 9), rois, 2)


def prroi_pool(draw: Draw) -> Cases:
    return _poolings(draw.normal(2, 3, 6, 9), _rois(draw), _AWKWARD, [0, 1, 1, 1, 1])


def deform_roi_pool(draw: Draw) -> Cases:
    image, rois = draw.normal(2, 3, 6, 9), _rois(draw)
    yield (usual := case("usual", image, rois, draw.normal(4, 2, 2, 2), 2))
    offsets = draw.normal(4, 2, 2, 3)
    yield case("oblong, and far", image, rois, offsets, (2, 3), sampling_ratio=2, gamma=0.5)
    yield case("borders, and tiny regions", image, _AWKWARD, draw.normal(8, 2, 2, 2), 2)
    yield emptied(usual, 1, 2)


def _rotated_poolings(draw: Draw, channels: int) -> Cases:
    image = draw.normal(2, channels, 6, 9)
    rois = np.column_stack([[1, 0, 1], draw.uniform([3, 2, 2, 1, -3], [6, 4, 5, 3, 3], 3, 5)])
    awkward = [
        [0, 0.25, 0.25, 5, 3, 0],
        [1, 8, 5, 6, 3, 0.5],
        [0, 4, 3, 0.5, 0.25, 1],
        [1, 20, 3, 2, 2, 0],
    ]
    yield from _poolings(image, rois, awkward, [0, 1, 1, 1, 1, 0])
    yield case("clockwise", image, rois, 2, clockwise=True)


def roi_align_rotated(draw: Draw) -> Cases:
    yield from _rotated_poolings(draw, 3)
    rois = [[0, 4, 3, 5, 0.5, 0.5]]
    yield case("not aligned", draw.normal(1, 3, 6, 9), rois, 2, sampling_ratio=2, aligned=False)


def riroi_align_rotated(draw: Draw) -> Cases:
    yield from _rotated_poolings(draw, 16)
    yield case("like mmcv", draw.normal(1, 8, 6, 9), [[0, 4, 3, 5, 2, 0.5]], 2, like_mmcv=True)


def rotated_feature_align(draw: Draw) -> Cases:
    features = draw.normal(2, 3, 3, 4)
    boxes = draw.uniform([0, 0, 4, 4, -3], [16, 24, 16, 16, 3], 2, 3, 4, 5)
    yield (usual := case("usual", features, boxes))
    yield case("five points, beyond the borders", features, boxes, spatial_scale=0.25, points=5)
    yield case("like mmcv", features, boxes, like_mmcv=True)
    yield emptied(usual, 0, 1)


def bezier_align(draw: Draw) -> Cases:
    image, outline = draw.normal(2, 3, 6, 9), [1, 1, 3, 1, 5, 1, 7, 1, 7, 4, 5, 4, 3, 4, 1, 4]
    curves = np.column_stack([[1, 0, 1], outline + draw.uniform(-0.7, 0.7, 3, 16)])
    awkward = curves + np.outer([-3, 4, 20], [0] + [1] * 16)
    yield from _poolings(image, curves, awkward, [0] + [1] * 16)
    yield case("level text", image, [[0.0, *outline]], (2, 3))


def border_align(draw: Draw) -> Cases:
    image, boxes = draw.normal(2, 8, 6, 9), _rois(draw)[:, 1:].reshape(2, 2, 4)
    yield (usual := case("usual", image, boxes, 3))
    yield kinked("borders, and tiny regions", image, np.reshape(_AWKWARD, (2, 4, 5))[..., 1:], 2)
    yield emptied(usual, 0, 1)


def _seeds() -> Array:
    labels = np.zeros((6, 9), np.int32)
    labels[1, 1:3], labels[3:5, 6], labels[5, 0] = 1, 2, 3
    return labels


def contour_expand(draw: Draw) -> Cases:
    labels = _seeds()
    text = (draw.uniform(0, 1, 6, 9) < 0.8) | (labels > 0)
    masks = np.stack([text, labels > 0]).astype(np.uint8)
    yield case("usual", masks, labels)
    yield case("regions meet", np.ones_like(masks), labels)
    yield case("a kernel of exactly the least area", masks, labels, min_kernel_area=2)
    nested = np.stack([np.ones_like(text), text & (np.arange(9) < 5) | (labels > 0), labels > 0])
    yield case("three masks", nested, labels)
    yield case("like mmcv", nested, labels, like_mmcv=True)
    yield case("empty input", masks[:, :0], labels[:0])


def pixel_group(draw: Draw) -> Cases:
    labels, score = _seeds(), draw.uniform(0, 1, 6, 9)
    mask, contour = (score > 0.2) | (labels > 0), (labels > 0).astype(np.uint8)
    yield (usual := case("usual", score, mask, draw.normal(6, 9, 2), labels, contour, 4, 2.0))
    yield case("regions meet", score, mask, np.zeros((6, 9, 2)), labels, contour, 4, 1.0)
    yield emptied(usual, 0, 1, 2, 3, 4)
