"""The PSA mask and deformable attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .sampling import zero_sample
from .types import Array, Gradients, Ints


def _psa_moves(
    height: int, width: int, psa_type: Any, mask_size: Ints, centre: Any
) -> Iterator[Any]:
    mh, mw = np.broadcast_to(mask_size, 2).tolist()
    centre = centre or ((mh - 1) // 2, (mw - 1) // 2)
    for h, w, i, j in np.ndindex(height, width, height, width):
        a, b = i - h + centre[0], j - w + centre[1]
        if 0 <= a < mh and 0 <= b < mw:
            collect = psa_type in ("collect", 0)
            yield (a * mw + b, h, w), (i * width + j, h, w) if collect else (h * width + w, i, j)


def psa_mask(input: Array, psa_type: Any, mask_size: Ints, centre: Any = None) -> Array:
    batch, _, height, width = input.shape
    output = np.zeros((batch, height * width, height, width))
    for source, target in _psa_moves(height, width, psa_type, mask_size, centre):
        output[(slice(None), *target)] = input[(slice(None), *source)]
    return output


def psa_mask_backward(grad: Array, psa_type: Any, mask_size: Ints, centre: Any = None) -> Gradients:
    result = np.zeros((len(grad), np.prod(np.broadcast_to(mask_size, 2)), *grad.shape[2:]))
    for source, target in _psa_moves(grad.shape[2], grad.shape[3], psa_type, mask_size, centre):
        result[(slice(None), *source)] = grad[(slice(None), *target)]
    return [result]


def _attention_terms(
    value: Array, shapes: Array, starts: Array | None, locations: Array, counts: Any
) -> Iterator[Any]:
    """Each point's index, and for each of its taps: the value's index, a weight and its slopes."""
    starts = np.cumsum(shapes.prod(1)) - shapes.prod(1) if starts is None else starts
    for point in np.ndindex(locations.shape[:-1]):
        b, _, head, place, *_ = point
        level = place if counts is None else np.repeat(range(len(counts)), counts)[place]
        height, width = shapes[level]
        x, y = locations[point] * (width, height) - 0.5
        yield (
            point,
            np.isnan([x, y]).any(),
            [
                (
                    (b, starts[level] + row * width + column, head),
                    weight,
                    np.array([dx * width, dy * height]),
                )
                for row, column, weight, dy, dx in zero_sample(y, x, height, width)
            ],
        )


def multi_scale_deformable_attn(
    value: Array,
    spatial_shapes: Array,
    level_start_index: Array | None,
    sampling_locations: Array,
    attention_weights: Array,
    points_per_level: Any = None,
) -> Array:
    output = np.zeros((*attention_weights.shape[:3], value.shape[3]))
    for point, is_nan, taps in _attention_terms(
        value, spatial_shapes, level_start_index, sampling_locations, points_per_level
    ):
        sample = sum(weight * value[pixel] for pixel, weight, _ in taps)
        output[point[:3]] += np.nan if is_nan else attention_weights[point] * sample
    return output.reshape(*output.shape[:2], output.shape[2] * output.shape[3])


def multi_scale_deformable_attn_backward(
    grad: Array,
    value: Array,
    shapes: Array,
    starts: Array | None,
    locations: Array,
    weights: Array,
    points_per_level: Any = None,
) -> Gradients:
    grad = grad.reshape(*weights.shape[:3], value.shape[3])
    by_value, by_location, by_weight = (np.zeros(a.shape) for a in (value, locations, weights))
    for point, is_nan, taps in _attention_terms(value, shapes, starts, locations, points_per_level):
        own, moves = grad[point[:3]], np.full(3, np.nan if is_nan else 0.0)
        for pixel, weight, slopes in taps:
            by_value[pixel] += weights[point] * weight * own
            moves += np.append(slopes, weight) * (own @ value[pixel])
        by_location[point], by_weight[point] = weights[point] * moves[:2], moves[2]
    return [by_value, by_location, by_weight]
