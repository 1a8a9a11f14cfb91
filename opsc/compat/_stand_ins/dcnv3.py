"""InternImage's ``DCNv3``: deformable attention on one level, with groups as heads.

Arrays are channels last. After the input, the offset and the mask come the kernel's size, the
stride, the padding and the dilation, each as height and width. The groups, their channels and the
offsets' scale follow.
"""

from typing import Any, NamedTuple

import numpy as np

import opsc
from opsc._core.checks import Array, check_shape, integer, integers, number
from opsc.torch._buffers import on_tensors


class _Attention(NamedTuple):
    arrays: tuple[Any, ...]
    output_shape: tuple[int, ...]
    step: Array  # of a location, for an offset of 1


def _normalized(pixels: Array, sizes: Array) -> Array:
    """As attention takes them, from 0 to 1.

    The slope jumps at whole pixels, where all taps start. CUDA takes the one towards the next
    pixel, and none at -1. Rounding away from 0 there keeps attention on the same side.
    """
    locations: Array = (pixels + 0.5) / sizes
    np.nextafter(locations, 2 * locations, out=locations, where=pixels == np.floor(pixels))
    return locations


def _as_attention(
    input: Array, offset: Array, mask: Array, options: tuple[Any, ...], remove_center: int
) -> _Attention:
    kernel, stride, padding, dilation = (
        np.array(integers(name, options[2 * i : 2 * i + 2], 2, int(name != "pad"))[::-1])  # x first
        for i, name in enumerate(["kernel", "stride", "pad", "dilation"])
    )
    groups, channels = integer("group", options[8], 1), integer("group_channels", options[9], 1)
    scale = number("offset_scale", options[10])
    check_shape("input", input.shape, "B", "H", "W", groups * channels)
    batch, height, width, _ = input.shape
    sizes, reach = np.array([width, height]), dilation * (kernel - 1)
    columns, rows = ((sizes + 2 * padding - reach - 1) // stride + 1).tolist()

    taps = np.indices(kernel.tolist()).reshape(2, -1).T  # down the columns
    taps = taps[(taps != kernel // 2).any(1)] if remove_center else taps
    check_shape("offset", offset.shape, batch, rows, columns, groups * len(taps) * 2)
    check_shape("mask", mask.shape, batch, rows, columns, groups * len(taps))
    centres = np.indices((rows, columns)).reshape(2, -1).T[:, ::-1] * stride - padding + reach // 2
    # The scale stretches the kernel as well as the offsets.
    regular = centres[:, None, None, None] + (taps * dilation - reach // 2) * scale
    points = batch, rows * columns, groups, 1, len(taps)
    dtype = offset.dtype
    pixels = offset.reshape(*points, 2) * dtype.type(scale) + regular.astype(dtype)
    step, locations = (scale / sizes).astype(dtype), _normalized(pixels, sizes.astype(dtype))
    value = input.reshape(batch, height * width, groups, channels)
    arrays = value, [[height, width]], None, locations, mask.reshape(points)
    return _Attention(arrays, (batch, rows, columns, groups * channels), step)


@on_tensors()
def _forward(input: Array, offset: Array, mask: Array, options: Any, remove_center: int) -> Array:
    attention = _as_attention(input, offset, mask, options, remove_center)
    return opsc.multi_scale_deformable_attn(*attention.arrays).reshape(attention.output_shape)


@on_tensors()
def _backward(
    input: Array, offset: Array, mask: Array, options: Any, remove_center: int, grad_output: Array
) -> list[Array]:
    arrays, shape, step = _as_attention(input, offset, mask, options, remove_center)
    check_shape("grad_output", grad_output.shape, *shape)
    grad = grad_output.reshape(shape[0], shape[1] * shape[2], shape[3])
    by_value, by_location, by_weight = opsc.multi_scale_deformable_attn_backward(grad, *arrays)
    results = by_value, by_location * step, by_weight
    return [result.reshape(given.shape) for result, given in zip(results, (input, offset, mask))]


def _removes_center(name: str, arguments: tuple[Any, ...], count: int) -> int:
    """Version 1.1 passes it after the `count` arguments of 1.0."""
    if len(arguments) not in (count, count + 1):
        raise TypeError(f"{name} takes {count} or {count + 1} arguments, got {len(arguments)}")
    return bool(arguments[count:] and arguments[count])


def dcnv3_forward(*arguments: Any) -> Any:
    remove_center = _removes_center("dcnv3_forward", arguments, 15)
    return _forward(*arguments[:3], arguments[3:14], remove_center)


def dcnv3_backward(*arguments: Any) -> Any:
    remove_center = _removes_center("dcnv3_backward", arguments, 16)
    return _backward(*arguments[:3], arguments[3:14], remove_center, arguments[14])
