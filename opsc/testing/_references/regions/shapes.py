"""Pooling along curves and sides, precise pooling, and growing regions."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..sampling import clamp_sample
from ..terms import ALL, applied, transposed
from ..types import Array, Arrays, Gradients, Ints, Shape


def _on_curve(points: Array, t: float) -> Array:
    """By de Casteljau's construction."""
    while len(points) > 1:
        points = (1 - t) * points[:-1] + t * points[1:]
    return points[0]


def _curve_terms(
    shape: Shape,
    beziers: Array,
    output_size: Ints,
    spatial_scale: float = 1,
    sampling_ratio: int = 0,
    aligned: bool = True,
) -> Iterator[Any]:
    bins = np.broadcast_to(output_size, 2)
    for r, row in enumerate(beziers):
        if not np.isfinite(row).all():
            yield r, None, None
            continue
        points = spatial_scale * row[1:].reshape(8, 2)[:, ::-1]
        reach = np.maximum(abs(points[0] - points[3]), abs(points[4] - points[7]))
        size = (reach if aligned else np.maximum(reach, 1)) / bins
        counts = [sampling_ratio or max(math.ceil(length), 1) for length in size]
        for p, q, i, j in np.ndindex(*bins, *counts):
            ends = [_on_curve(curve, q / bins[1]) for curve in (points[:4], points[:3:-1])]
            centre = _on_curve(np.array(ends), p / bins[0]) - 0.5 * aligned
            at = centre + size * (np.add([i, j], 0.5) / counts - 0.5)
            for y, x, weight, _, _ in clamp_sample(*at, *shape[2:]):
                yield (r, ALL, p, q), (int(row[0]), ALL, y, x), weight / math.prod(counts)


def bezier_align(input: Array, beziers: Array, output_size: Ints, **options: Any) -> Array:
    shape = (len(beziers), input.shape[1], *np.broadcast_to(output_size, 2))
    return applied(_curve_terms(input.shape, beziers, output_size, **options), input, shape)


def bezier_align_backward(grad: Array, input: Array, beziers: Array, **options: Any) -> Gradients:
    return transposed(_curve_terms(input.shape, beziers, **options), grad, input.shape)


def _border_terms(input: Array, boxes: Array, pool_size: int) -> Iterator[Any]:
    channels = input.shape[1] // 4
    for n, k, side in np.ndindex(*boxes.shape):
        x1, y1, x2, y2 = boxes[n, k]
        start, end = np.array([(y1, x1), (y2, x2)][side // 2]), [(y1, x2), (y2, x1)][side in (1, 2)]
        if not np.isfinite(np.array([start, end])).all():
            yield (n, ALL, k, side), None, None
            continue
        places = [start + (end - start) * i / pool_size for i in range(pool_size + 1)]
        samples = [clamp_sample(*place, *input.shape[2:]) for place in places]
        for c in range(channels):
            plane = n, side * channels + c
            values = [sum(w * input[plane][y, x] for y, x, w, *_ in taps) for taps in samples]
            for y, x, weight, *_ in samples[np.argmax(values)]:
                yield (n, c, k, side), (*plane, y, x), weight


def border_align(input: Array, boxes: Array, pool_size: int) -> Array:
    shape = (len(input), input.shape[1] // 4, *boxes.shape[1:])
    return applied(_border_terms(input, boxes, pool_size), input, shape)


def border_align_backward(grad: Array, input: Array, boxes: Array, pool_size: int) -> Gradients:
    return transposed(_border_terms(input, boxes, pool_size), grad, input.shape)


def _mean_weights(low: Any, high: Any, bins: Any, pixels: int) -> Array:
    """(bins, pixels), from the antiderivative of a pixel's tent. It takes complex ends too."""
    if not high.real > low.real:
        return np.zeros((bins, pixels))
    t = (low + (high - low) * np.arange(bins + 1) / bins)[:, None] - np.arange(pixels)
    below = np.select(
        [t.real < -1, t.real < 0, t.real < 1], [0, (1 + t) ** 2 / 2, 1 - (1 - t) ** 2 / 2], 1
    )
    return np.diff(below, axis=0) * bins / (high - low)


def _precise_weights(
    roi: Array, shape: Shape, output_size: Ints, spatial_scale: float = 1
) -> Arrays:
    x1, y1, x2, y2 = roi[1:] * spatial_scale
    rows, columns = np.broadcast_to(output_size, 2)
    return _mean_weights(y1, y2, rows, shape[2]), _mean_weights(x1, x2, columns, shape[3])


def prroi_pool(features: Array, rois: Array, output_size: Ints, **options: Any) -> Array:
    shape = len(rois), features.shape[1], *np.broadcast_to(output_size, 2)
    output = np.full(shape, np.nan, rois.dtype)
    for r in np.flatnonzero(np.isfinite(rois).all(1)):
        rows, columns = _precise_weights(rois[r], features.shape, output_size, **options)
        image = features[round(rois[r, 0].real)]
        for p, q in np.ndindex(shape[2:]):
            ys, xs = np.flatnonzero(rows[p]), np.flatnonzero(columns[q])  # it reads no others
            output[r, :, p, q] = rows[p, ys] @ image[:, ys[:, None], xs] @ columns[q, xs]
    return output


def prroi_pool_backward(grad: Array, features: Array, rois: Array, **options: Any) -> Gradients:
    """The RoIs' gradient is by complex steps."""
    by_features, by_rois = np.zeros(features.shape), np.zeros(rois.shape)
    for r, roi in enumerate(rois):
        if not np.isfinite(roi).all():
            by_rois[r, 1:] = np.nan if grad.size else 0
            continue
        rows, columns = _precise_weights(roi, features.shape, **options)
        by_features[round(roi[0])] += rows.T @ grad[r] @ columns
        moved = prroi_pool(features, roi + 1e-30j * np.eye(5)[1:], **options)
        by_rois[r, 1:] = (moved.imag * grad[r]).sum((1, 2, 3)) / 1e-30
    return [by_features, by_rois]


def _grown(labels: Array, starts: Array | bool, may_join: Any) -> Array:
    """In rounds. Each pixel of the front remembers the place that its growth started from."""
    front = {place: place for place in map(tuple, np.argwhere(starts & (labels > 0)))}
    while front:
        reached = {}
        for y, x in np.argwhere(labels == 0):
            beside = [(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]
            if origins := [front[p] for p in beside if p in front and may_join(y, x, labels[p])]:
                reached[y, x] = min(origins)
        for place, origin in reached.items():
            labels[place] = labels[origin]
        front = reached
    return labels


def contour_expand(
    kernel_mask: Array,
    internal_kernel_label: Array,
    min_kernel_area: int = 0,
    like_mmcv: bool = False,
) -> Array:
    labels = internal_kernel_label.astype(np.int32)
    for label in np.unique(labels):
        if (labels == label).sum() < min_kernel_area:
            labels[labels == label] = 0
    for k in reversed(range(len(kernel_mask) - 1)):
        if k == 0 or not like_mmcv:
            labels = _grown(labels, True, lambda y, x, _, k=k: kernel_mask[k, y, x])
    return labels


def pixel_group(
    score: Array,
    mask: Array,
    embedding: Array,
    kernel_label: Array,
    kernel_contour: Array,
    kernel_region_num: int,
    distance_threshold: float,
) -> Arrays:
    def may_join(y: int, x: int, label: int) -> bool:
        gap = embedding[y, x] - embedding[kernel_label == label].mean(0)
        return bool(mask[y, x] and np.linalg.norm(gap) < distance_threshold)

    labels = _grown(kernel_label.astype(np.int32), kernel_contour != 0, may_join)
    owned = [score[labels == label] for label in range(1, kernel_region_num)]
    return labels, np.array([0.0, *[part.mean() if part.size else 0 for part in owned]])
