"""Pooling of upright RoIs."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..sampling import clamp_sample
from ..types import Array, Arrays, Gradients, Ints


def _aligned_bins(
    input: Array,
    rois: Array,
    offset: Array | None,
    output_size: Ints,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    gamma: float,
) -> Iterator[Any]:
    """Each bin's index, its image, its samples (None if it is not finite), and its RoI's size."""
    grid = np.broadcast_to(output_size, 2)
    for r, p, q in np.ndindex(len(rois), *grid):
        corners = rois[r, [2, 1, 4, 3]] * spatial_scale - 0.5 * aligned
        start, size = corners[:2], corners[2:] - corners[:2]
        finite = np.isfinite(size).all()
        size = size if aligned else np.maximum(size, 1)
        if offset is not None:
            start = start + gamma * size * offset[r, ::-1, p, q]
        samples = None
        if finite and np.isfinite(start).all():
            counts = [sampling_ratio or max(math.ceil(s), 0) for s in size / grid]
            places = [
                start + size / grid * ((p, q) + np.add(i, 0.5) / counts)
                for i in np.ndindex(*counts)
            ]
            samples = [clamp_sample(*place, *input.shape[2:]) for place in places]
        yield (r, slice(None), p, q), int(rois[r, 0]), samples, size


def _pixel_bins(
    input: Array, rois: Array, output_size: Ints, spatial_scale: float = 1.0
) -> Iterator[Any]:
    grid = np.broadcast_to(output_size, 2)
    for r, p, q in np.ndindex(len(rois), *grid):
        start = rois[r, [2, 1]] * spatial_scale
        size = (rois[r, [4, 3]] + 1) * spatial_scale - start
        low, high = (
            np.floor(start + size * (p, q) / grid),
            np.ceil(start + size * (p + 1, q + 1) / grid),
        )
        rows, columns = (
            [i for i in range(count) if low[axis] <= i < high[axis] and size[axis] > 0]
            for axis, count in enumerate(input.shape[2:])
        )
        pixels = itertools.product(rows, columns)
        samples = [[(*pixel, 1, 0, 0)] for pixel in pixels] if np.isfinite(size).all() else None
        yield (r, slice(None), p, q), int(rois[r, 0]), samples, size


def _shares(image: Array, samples: Any, largest: bool) -> Arrays:
    """Each sample's values, and its share of the result in each channel."""
    values = np.zeros((len(samples), len(image)))
    for i, taps in enumerate(samples):
        values[i] = sum(weight * image[:, row, column] for row, column, weight, *_ in taps)
    if largest and samples:
        return values, np.arange(len(samples))[:, None] == values.argmax(0)
    return values, np.ones_like(values) / len(samples)


def _pool(input: Array, rois: Array, output_size: Ints, bins: Any, largest: bool) -> Array:
    output = np.full((len(rois), input.shape[1], *np.broadcast_to(output_size, 2)), np.nan)
    for index, n, samples, _ in bins:
        if samples is not None:
            values, shares = _shares(input[n], samples, largest)
            output[index] = np.where(shares, shares * values, 0).sum(0)
    return output


def _pool_backward(grad: Array, input: Array, bins: Any, largest: bool) -> Arrays:
    """The gradients of the input, and of each bin's (x, y) in units of its RoI's size."""
    by_input, by_shift = np.zeros(input.shape), np.zeros((len(grad), 2, *grad.shape[2:]))
    for index, n, samples, size in bins:
        if samples is None:
            by_shift[index] = np.nan
            continue
        for taps, share in zip(samples, _shares(input[n], samples, largest)[1]):
            for row, column, weight, dy, dx in taps:
                by_input[n, :, row, column] += weight * share * grad[index]
                by_shift[index] += (size * (dy, dx))[::-1] * (
                    share * grad[index] @ input[n, :, row, column]
                )
    return by_input, by_shift


def roi_align(
    input: Array,
    rois: Array,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Array:
    bins = _aligned_bins(input, rois, None, output_size, spatial_scale, sampling_ratio, aligned, 0)
    return _pool(input, rois, output_size, bins, pool_mode == "max")


def roi_align_backward(
    grad: Array,
    input: Array,
    rois: Array,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Gradients:
    bins = _aligned_bins(input, rois, None, output_size, spatial_scale, sampling_ratio, aligned, 0)
    return [_pool_backward(grad, input, bins, pool_mode == "max")[0]]


def roi_pool(input: Array, rois: Array, output_size: Ints, **options: Any) -> Array:
    return _pool(input, rois, output_size, _pixel_bins(input, rois, output_size, **options), True)


def roi_pool_backward(grad: Array, input: Array, rois: Array, **options: Any) -> Gradients:
    return [_pool_backward(grad, input, _pixel_bins(input, rois, **options), True)[0]]


def deform_roi_pool(
    input: Array,
    rois: Array,
    offset: Array | None,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Array:
    bins = _aligned_bins(
        input, rois, offset, output_size, spatial_scale, sampling_ratio, True, gamma
    )
    return _pool(input, rois, output_size, bins, False)


def deform_roi_pool_backward(
    grad: Array,
    input: Array,
    rois: Array,
    offset: Array | None,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Gradients:
    bins = _aligned_bins(
        input, rois, offset, output_size, spatial_scale, sampling_ratio, True, gamma
    )
    by_input, by_shift = _pool_backward(grad, input, bins, False)
    by_offset = gamma * by_shift if grad.size else np.zeros(by_shift.shape)
    return [by_input, None if offset is None else by_offset]
