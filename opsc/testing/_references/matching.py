"""Correlation, sampling and the lookup."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .types import Array, Gradients, Ints, Shape


def _correlation_terms(
    shape: Shape,
    kernel_size: Ints = 1,
    max_displacement: Any = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    dilation_patch: Ints = 1,
    patch_size: Any = None,
    offset: Ints = 0,
) -> tuple[Shape, list[Any]]:
    """The output's shape, and for each patch cell and tap the positions that both images have."""
    if patch_size is None:
        patch_size = 3 if max_displacement is None else 2 * np.array(max_displacement) + 1
    options = kernel_size, patch_size, stride, padding, dilation, dilation_patch, offset
    axes: list[list[Any]] = []
    patch, sizes = [], []
    for axis, size in enumerate(shape[2:]):
        k, cells, s, pad, d, dp, shift = (int(np.broadcast_to(o, 2)[axis]) for o in options)
        out = np.arange((size + 2 * pad - d * (k - 1) - 1) // s + 1)
        axes.append([])
        for p, u in np.ndindex(cells, k):
            first = out * s - pad + u * d
            second = first + (p - (cells - 1) // 2) * dp + shift
            ok = (first >= 0) & (first < size) & (second >= 0) & (second < size)
            axes[-1].append((p, out[ok], first[ok], second[ok]))
        patch.append(cells)
        sizes.append(len(out))
    terms = [
        (p, q, (..., y[:, None], x), (..., r1[:, None], s1), (..., r2[:, None], s2))
        for (p, y, r1, r2), (q, x, s1, s2) in itertools.product(*axes)
    ]
    return (shape[0], *patch, *sizes), terms


def correlation(input1: Array, input2: Array, scale: float = 1.0, **options: Any) -> Array:
    shape, terms = _correlation_terms(input1.shape, **options)
    output = np.zeros(shape)
    for p, q, out, first, second in terms:
        output[:, p, q][out] += scale * (input1[first] * input2[second]).sum(1)
    return output


def correlation_backward(
    grad: Array, input1: Array, input2: Array, scale: float = 1.0, **options: Any
) -> Gradients:
    grad1, grad2 = np.zeros(input1.shape), np.zeros(input2.shape)
    for p, q, out, first, second in _correlation_terms(input1.shape, **options)[1]:
        upstream = scale * grad[:, p, q][out][:, None]
        grad1[first] += upstream * input2[second]
        grad2[second] += upstream * input1[first]
    return [grad1, grad2]


def _taps(x: float, y: float, height: int, width: int, padding: str = "zeros") -> list[Any] | None:
    """A point's taps on the image, as (row, column, weight, slopes by x and y). None for NaN."""
    if math.isnan(x) or math.isnan(y):
        return None
    moves = 1, 1
    if padding == "border":
        moves = 0 <= x < width - 1, 0 <= y < height - 1
        x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
    if math.isinf(x) or math.isinf(y):
        return []
    taps, fx, fy = [], x - math.floor(x), y - math.floor(y)
    for i, j in itertools.product((0, 1), (0, 1)):
        row, column = math.floor(y) + i, math.floor(x) + j
        wx, wy = (fx if j else 1 - fx), (fy if i else 1 - fy)
        if 0 <= row < height and 0 <= column < width:
            slopes = [
                s if moving else None
                for s, moving in zip([(2 * j - 1) * wy, (2 * i - 1) * wx], moves)
            ]
            taps.append((row, column, wx * wy, slopes))
    return taps


def _points(input: Array, coords: Array, padding: str) -> Iterator[Any]:
    """Each point's image, its index into (N, C, ...) arrays, and its taps."""
    for n, *point in np.ndindex(len(coords), *coords.shape[2:]):
        at = (n, slice(None), *point)
        (x, y), (height, width) = coords[at].tolist(), input.shape[2:]
        yield n, at, _taps(x, y, height, width, padding)


def sample_bilinear(input: Array, coords: Array, padding: str = "zeros") -> Array:
    output = np.zeros(input.shape[:2] + coords.shape[2:])
    for n, at, taps in _points(input, coords, padding):
        if taps is None:
            output[at] = np.nan
        for row, column, weight, _ in taps or []:
            output[at] += weight * input[n, :, row, column]
    return output


def sample_bilinear_backward(
    grad: Array, input: Array, coords: Array, padding: str = "zeros"
) -> list[Array]:
    grad_input, grad_coords = np.zeros(input.shape), np.zeros(coords.shape)
    for n, at, taps in _points(input, coords, padding):
        if taps is None:
            grad_coords[at] = np.nan
        for row, column, weight, slopes in taps or []:
            grad_input[n, :, row, column] += weight * grad[at]
            product = grad[at] @ input[n, :, row, column]
            grad_coords[at] += [0 if slope is None else slope * product for slope in slopes]
    return [grad_input, grad_coords]


def _moved(coords: Array, by: Any) -> Array:
    """A tiny coordinate is enlarged first, so that the sum stays on its side of a pixel."""
    tiny = (coords != 0) & (abs(coords) < 1e-12)
    return np.where(tiny, np.sign(coords) * 1e-12, coords) + by


def flow_warp(input: Array, flow: Array) -> Array:
    return sample_bilinear(input, _moved(flow, np.indices(flow.shape[2:])[::-1]))


def flow_warp_backward(grad: Array, input: Array, flow: Array) -> Gradients:
    return sample_bilinear_backward(grad, input, _moved(flow, np.indices(flow.shape[2:])[::-1]))


def _window(coords: Array, radius: int) -> Iterator[Any]:
    for p, q in np.ndindex(2 * radius + 1, 2 * radius + 1):
        yield p, q, _moved(coords, np.array([q - radius, p - radius])[:, None, None])


def correlation_lookup(input1: Array, input2: Array, coords: Array, radius: int) -> Array:
    output = np.zeros((len(input1), 2 * radius + 1, 2 * radius + 1, *input1.shape[2:]))
    for p, q, moved in _window(coords, radius):
        for n, at, taps in _points(input2, moved, "zeros"):
            terms = [weight * (input1[at] @ input2[n, :, y, x]) for y, x, weight, _ in taps or []]
            output[n, p, q][at[2:]] = np.nan if taps is None else sum(terms)
    return output


def correlation_lookup_backward(
    grad: Array, input1: Array, input2: Array, coords: Array, radius: int
) -> Gradients:
    grad1, grad2, grad_coords = (np.zeros(array.shape) for array in (input1, input2, coords))
    for p, q, moved in _window(coords, radius):
        upstream = grad[:, p, q, None]
        grad1 += upstream * sample_bilinear(input2, np.nan_to_num(moved, nan=np.inf))
        by_input2, by_coords = sample_bilinear_backward(upstream * input1, input2, moved)
        grad2, grad_coords = grad2 + by_input2, grad_coords + by_coords
    return [grad1, grad2, grad_coords]
