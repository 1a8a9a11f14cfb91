"""Pooling and alignment of rotated boxes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..sampling import clamp_sample
from ..terms import ALL, applied, transposed
from ..types import Array, Gradients, Ints, Shape


def _roi_terms(
    shape: Shape,
    rois: Array,
    output_size: Ints,
    spatial_scale: float = 1,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Iterator[Any]:
    bins = np.broadcast_to(output_size, 2)
    for r, (image, *box, angle) in enumerate(rois):
        if not np.isfinite(rois[r]).all():
            yield r, None, None
            continue
        x, y, w, h = np.multiply(box, spatial_scale)
        centre, turn = (
            complex(x, y) - (0.5 + 0.5j) * aligned,
            np.exp(1j * (angle if clockwise else -angle)),
        )
        size = np.array([h, w]) if aligned else np.maximum([h, w], 1)
        counts = [sampling_ratio or max(math.ceil(length), 0) for length in size / bins]
        for p, q, i, j in np.ndindex(*bins, *counts):
            v, u = size * ((np.add([i, j], 0.5) / counts + [p, q]) / bins - 0.5)
            at = centre + complex(u, v) * turn
            for row, column, weight, _, _ in clamp_sample(at.imag, at.real, *shape[2:]):
                yield (r, ALL, p, q), (int(image), ALL, row, column), weight / math.prod(counts)


def roi_align_rotated(input: Array, rois: Array, output_size: Ints, **options: Any) -> Array:
    shape = (len(rois), input.shape[1], *np.broadcast_to(output_size, 2))
    return applied(_roi_terms(input.shape, rois, output_size, **options), input, shape)


def roi_align_rotated_backward(grad: Array, input: Array, rois: Array, **options: Any) -> Gradients:
    return transposed(_roi_terms(input.shape, rois, **options), grad, input.shape)


def _orientation_terms(rois: Array, count: int, like_mmcv: bool) -> Iterator[Any]:
    step = 1 if like_mmcv else -1
    for r, angle in enumerate(rois[:, 5]):
        whole, fraction = divmod(angle * count / (2 * np.pi) if np.isfinite(angle) else 0, 1)
        for o in range(count):
            for source, weight in [(o - whole, 1 - fraction), (o - whole + step, fraction)]:
                yield (
                    (r, slice(o, None, count)),
                    (r, slice(int(source) % count, None, count)),
                    weight,
                )


def riroi_align_rotated(
    features: Array,
    rois: Array,
    out_size: Ints,
    num_samples: int = 0,
    num_orientations: int = 8,
    like_mmcv: bool = False,
    **options: Any,
) -> Array:
    pooled = roi_align_rotated(
        features, rois, out_size, sampling_ratio=num_samples, aligned=False, **options
    )
    return applied(_orientation_terms(rois, num_orientations, like_mmcv), pooled, pooled.shape)


def riroi_align_rotated_backward(
    grad: Array,
    features: Array,
    rois: Array,
    out_size: Ints,
    num_samples: int = 0,
    num_orientations: int = 8,
    like_mmcv: bool = False,
    **options: Any,
) -> Gradients:
    (grad,) = transposed(_orientation_terms(rois, num_orientations, like_mmcv), grad, grad.shape)
    options |= {"output_size": out_size, "sampling_ratio": num_samples, "aligned": False}
    return roi_align_rotated_backward(grad, features, rois, **options)


def _pixel_terms(
    features: Array,
    boxes: Array,
    spatial_scale: float = 0.125,
    points: int = 1,
    like_mmcv: bool = False,
) -> Iterator[Any]:
    boxes = boxes.reshape(len(features), *features.shape[2:], 5)
    for n, i, j in np.ndindex(boxes.shape[:3]):
        own = n, ALL, i, j
        yield own, own, 1
        if not np.isfinite(boxes[n, i, j]).all():
            yield own, None, None
            continue
        x, y, w, h = boxes[n, i, j, :4] * spatial_scale
        x, y = (y, x) if like_mmcv else (x, y)
        for u, v in [(0, 0), (w, h), (-w, h), (-w, -h), (w, -h)][:points]:
            at = complex(x, y) + complex(u, v) / 2 * np.exp(1j * boxes[n, i, j, 4])
            for row, column, weight, _, _ in clamp_sample(at.imag, at.real, *boxes.shape[1:3]):
                yield own, (n, ALL, row, column), weight


def rotated_feature_align(features: Array, best_rbboxes: Array, **options: Any) -> Array:
    return applied(_pixel_terms(features, best_rbboxes, **options), features, features.shape)


def rotated_feature_align_backward(
    grad: Array, features: Array, boxes: Array, **options: Any
) -> Gradients:
    return transposed(_pixel_terms(features, boxes, **options), grad, features.shape)
