"""Deformable and masked convolution, and the other layers that move pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .sampling import zero_sample
from .terms import ALL, applied, transposed
from .types import Array, Arrays, Gradients, Ints, Shape


def _sample(
    input: Array,
    offset: Array,
    kernel: Shape,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    deform_groups: int = 1,
) -> Iterator[Any]:
    """Each sample's index in (N, C, kh, kw, Ho, Wo), whether it is NaN, and its taps."""
    stride, padding, dilation = (np.broadcast_to(o, 2) for o in (stride, padding, dilation))
    offset = offset.reshape(len(input), deform_groups, *kernel, 2, *offset.shape[2:])
    size = input.shape[1] // deform_groups
    for n, g, i, j, y, x in np.ndindex(*offset.shape[:4], *offset.shape[5:]):
        place = stride * (y, x) - padding + dilation * (i, j) + offset[n, g, i, j, :, y, x]
        taps = zero_sample(*place, *input.shape[2:])
        yield (n, g, i, j, y, x), slice(g * size, (g + 1) * size), np.isnan(place).any(), taps


def _columns(
    input: Array, offset: Array, mask: Array | None, kernel: Shape, **options: Any
) -> Arrays:
    """The whole im2col array, (N, C, kh, kw, Ho, Wo), and the mask as (N, G, kh, kw, Ho, Wo)."""
    shape = len(input), options.get("deform_groups", 1), *kernel, *offset.shape[2:]
    mask = np.ones(shape) if mask is None else mask.reshape(shape)
    columns = np.zeros((*input.shape[:2], *shape[2:]))
    for index, channels, is_nan, taps in _sample(input, offset, kernel, **options):
        n, _, *rest = index
        value = sum(weight * input[n, channels, row, column] for row, column, weight, *_ in taps)
        columns[(n, channels, *rest)] = np.nan if is_nan else mask[index] * value
    return columns, mask


def _grouped(array: Array, axis: int, groups: int) -> Array:
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def modulated_deform_conv2d(
    input: Array,
    offset: Array,
    mask: Array | None,
    weight: Array,
    bias: Array | None = None,
    groups: int = 1,
    **options: Any,
) -> Array:
    columns, _ = _columns(input, offset, mask, weight.shape[2:], **options)
    output = np.einsum(
        "ngcijyx,gocij->ngoyx", _grouped(columns, 1, groups), _grouped(weight, 0, groups)
    )
    output = output.reshape(len(input), len(weight), *offset.shape[2:])
    return output if bias is None else output + bias[:, None, None]


def modulated_deform_conv2d_backward(
    grad: Array,
    input: Array,
    offset: Array,
    mask: Array | None,
    weight: Array,
    bias: Array | None = None,
    groups: int = 1,
    **options: Any,
) -> Gradients:
    columns, scales = _columns(input, offset, mask, weight.shape[2:], **options)
    upstream = _grouped(grad, 1, groups)
    by_weight = np.einsum("ngoyx,ngcijyx->gocij", upstream, _grouped(columns, 1, groups))
    by_column = np.einsum("ngoyx,gocij->ngcijyx", upstream, _grouped(weight, 0, groups)).reshape(
        columns.shape
    )
    by_input, by_point = np.zeros(input.shape), np.zeros((*scales.shape, 3))
    for index, channels, is_nan, taps in _sample(input, offset, weight.shape[2:], **options):
        n, _, *rest = index
        own, scale = by_column[(n, channels, *rest)], scales[index]
        moves = np.full((3, len(own)), np.nan if is_nan else 0.0)
        for row, column, w, dy, dx in taps:
            by_input[n, channels, row, column] += w * scale * own
            moves += np.outer([dy, dx, w], input[n, channels, row, column])
        by_point[index] = moves @ own * [scale, scale, 1]
    return [
        by_input,
        np.moveaxis(by_point[..., :2], -1, 4).reshape(offset.shape),
        None if mask is None else by_point[..., 2].reshape(mask.shape),
        by_weight.reshape(weight.shape),
        None if bias is None else grad.sum((0, 2, 3)),
    ]


def deform_conv2d(input: Array, offset: Array, weight: Array, **options: Any) -> Array:
    return modulated_deform_conv2d(input, offset, None, weight, **options)


def deform_conv2d_backward(
    grad: Array, input: Array, offset: Array, weight: Array, **options: Any
) -> Gradients:
    gradients = modulated_deform_conv2d_backward(grad, input, offset, None, weight, **options)
    return [gradients[0], gradients[1], gradients[3]]


def masked_conv2d(
    input: Array,
    mask: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Array:
    (sy, sx), (py, px), (dy, dx) = (np.broadcast_to(o, 2) for o in (stride, padding, dilation))
    padded = np.pad(input, [(0, 0), (0, 0), (py, py), (px, px)])
    output = np.zeros((len(input), len(weight), *mask.shape[1:]))
    for n, y, x in np.argwhere(mask > 0):
        window = padded[n, :, y * sy :: dy, x * sx :: dx][:, : weight.shape[2], : weight.shape[3]]
        sums = np.einsum("gcij,gocij->go", _grouped(window, 0, groups), _grouped(weight, 0, groups))
        output[n, :, y, x] = sums.ravel() + (0 if bias is None else bias)
    return output


def masked_conv2d_backward(
    grad: Array,
    input: Array,
    mask: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Gradients:
    (sy, sx), (py, px), (dy, dx) = (np.broadcast_to(o, 2) for o in (stride, padding, dilation))
    by_input, by_weight = np.zeros(input.shape), np.zeros(weight.shape)
    by_bias, kernels = np.zeros(len(weight)), _grouped(weight, 0, groups)
    for n, y, x in np.argwhere(mask > 0):
        own = _grouped(grad[n, :, y, x], 0, groups)
        by_bias += own.ravel()
        for i, j in np.ndindex(weight.shape[2:]):
            row, column = y * sy + i * dy - py, x * sx + j * dx - px
            if 0 <= row < input.shape[2] and 0 <= column < input.shape[3]:
                pixel = _grouped(input[n, :, row, column], 0, groups)
                by_weight[..., i, j] += np.einsum("go,gc->goc", own, pixel).reshape(
                    weight.shape[:2]
                )
                by_input[n, :, row, column] += np.einsum(
                    "go,goc->gc", own, kernels[..., i, j]
                ).ravel()
    return [by_input, by_weight, None if bias is None else by_bias]


def _carafe_terms(
    features: Array, masks: Array, kernel_size: int, group_size: int = 1, scale_factor: int = 2
) -> Iterator[Any]:
    """Indices of the output, the features and the masks."""
    size, reach = features.shape[1] // group_size, kernel_size // 2
    for g, i, j, y, x in np.ndindex(group_size, kernel_size, kernel_size, *masks.shape[2:]):
        row, column = y // scale_factor + i - reach, x // scale_factor + j - reach
        if 0 <= row < features.shape[2] and 0 <= column < features.shape[3]:
            channels, cell = (
                slice(g * size, (g + 1) * size),
                (g * kernel_size + i) * kernel_size + j,
            )
            yield (..., channels, y, x), (..., channels, row, column), (..., [cell], y, x)


def carafe(features: Array, masks: Array, **options: Any) -> Array:
    output = np.zeros((*features.shape[:2], *masks.shape[2:]))
    for result, pixel, cell in _carafe_terms(features, masks, **options):
        output[result] += features[pixel] * masks[cell]
    return output


def carafe_backward(grad: Array, features: Array, masks: Array, **options: Any) -> Gradients:
    by_features, by_masks = np.zeros(features.shape), np.zeros(masks.shape)
    for result, pixel, cell in _carafe_terms(features, masks, **options):
        by_features[pixel] += grad[result] * masks[cell]
        by_masks[cell] = (grad[result] * features[pixel]).sum(1, keepdims=True)
    return [by_features, by_masks]


def tin_shift(input: Array, shift: Array) -> Array:
    output, size = np.zeros(input.shape), input.shape[2] // shift.shape[1]
    for n, t, c in np.ndindex(input.shape[:3]):
        if 0 <= (to := t + int(shift[n, c // size])) < input.shape[1]:
            output[n, to, c] = input[n, t, c]
    return output


def tin_shift_backward(grad: Array, input: Array, shift: Array) -> Gradients:
    return [tin_shift(grad, -shift)]


def _filter_terms(indices: Array) -> Iterator[Any]:
    orientations, turns, moves = len(indices), indices.shape[3], {}
    for *source, turn in np.ndindex(indices.shape):
        moves[turn, np.unravel_index(indices[(*source, turn)] - 1, indices.shape[:3])] = source
    for (turn, (o, y, x)), source in moves.items():
        yield (slice(turn, None, turns), slice(o, None, orientations), y, x), (ALL, ALL, *source), 1


def active_rotated_filter(input: Array, indices: Array) -> Array:
    shape = (len(input) * indices.shape[3], input.shape[1] * input.shape[2], *input.shape[3:])
    return applied(_filter_terms(indices), input, shape)


def active_rotated_filter_backward(grad: Array, input: Array, indices: Array) -> Gradients:
    return transposed(_filter_terms(indices), grad, input.shape)
