"""InternImage's ``DCNv3``: deformable attention on one level, with groups as heads.

Tensors are channels last. After the input, the offset and the mask come the kernel's size, the
stride, the padding and the dilation, each as height and width. The groups, their channels and the
offsets' scale follow.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from opsc._core.checks import check_shape, integer, integers, number
from opsc.torch._attention import attend, ms_deform_attn_backward


class _Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    pad: int
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1)

    @property
    def outputs(self) -> int:
        return (self.size + 2 * self.pad - self.reach - 1) // self.stride + 1

    def places(self, scale: float, device: torch.device) -> Tensor:
        """[output][tap]. The scale stretches the kernel as well as the offsets."""
        first, half = self.reach // 2 - self.pad, self.reach // 2
        steps: Any = {"dtype": torch.float64, "device": device}
        centres = torch.arange(first, first + self.outputs * self.stride, self.stride, **steps)
        taps = torch.arange(-half, self.reach - half + 1, self.dilation, **steps)
        return torch.add(centres[:, None], taps, alpha=scale)


class _Attention(NamedTuple):
    tensors: tuple[Tensor, Tensor, Any, Tensor, Tensor]
    output_shape: tuple[int, ...]
    step: Tensor  # of a location, for an offset of 1


def _regular_places(
    down: _Axis, across: _Axis, scale: float, remove_center: int, like: Tensor
) -> Tensor:
    """(rows, columns, taps, 2), with x first, and the taps down the kernel's columns."""
    places = like.new_empty(down.outputs, across.outputs, across.kernel, down.kernel, 2)
    places[..., 0] = across.places(scale, like.device)[:, :, None]
    places[..., 1] = down.places(scale, like.device)[:, None, None]
    places, centre = places.flatten(2, 3), across.kernel // 2 * down.kernel + down.kernel // 2
    return (
        torch.cat([places[:, :, :centre], places[:, :, centre + 1 :]], 2)
        if remove_center
        else places
    )


def _normalized(pixels: Tensor, sizes: Tensor) -> Tensor:
    """As attention takes them, from 0 to 1.

    The slope jumps at whole pixels, where all taps start. CUDA takes the one towards the next
    pixel, and none at -1. Rounding away from 0 there keeps attention on the same side.
    """
    locations = (pixels + 0.5) / sizes
    return torch.where(pixels == pixels.floor(), locations.nextafter(2 * locations), locations)


def _as_attention(
    input: Tensor, offset: Tensor, mask: Tensor, options: tuple[Any, ...], remove_center: int
) -> _Attention:
    pairs = [
        integers(name, options[2 * i : 2 * i + 2], 2, int(name != "pad"))
        for i, name in enumerate(_Axis._fields[1:])
    ]
    groups, channels = integer("group", options[8], 1), integer("group_channels", options[9], 1)
    scale = number("offset_scale", options[10])
    check_shape("input", input.shape, "B", "H", "W", groups * channels)
    down, across = (_Axis(*axis) for axis in zip(input.shape[1:3], *pairs))
    grid = len(input), down.outputs, across.outputs
    taps = down.kernel * across.kernel - remove_center
    check_shape("offset", offset.shape, *grid, groups * taps * 2)
    check_shape("mask", mask.shape, *grid, groups * taps)

    dtype = torch.promote_types(offset.dtype, torch.float32)  # halves are too coarse for places
    moves = offset.to(dtype).reshape(*grid, groups, taps, 2) * scale
    pixels = moves + _regular_places(down, across, scale, remove_center, moves)[:, :, None]
    level = input.new_full((1, 2), down.size, dtype=torch.int64)
    level[:, 1].fill_(across.size)  # a tensor from a list would make the host wait for a GPU
    sizes, points = level[0].flip(0).to(dtype), (grid[0], grid[1] * grid[2], groups, 1, taps)
    value = input.reshape(len(input), down.size * across.size, groups, channels)
    weights = mask.to(torch.promote_types(mask.dtype, torch.float32)).reshape(points)
    tensors = value, level, None, _normalized(pixels, sizes).reshape(*points, 2), weights
    return _Attention(tensors, (*grid, groups * channels), scale / sizes)


@torch.no_grad()
def _forward(
    input: Tensor, offset: Tensor, mask: Tensor, options: Any, remove_center: int
) -> Tensor:
    attention = _as_attention(input, offset, mask, options, remove_center)
    return attend(*attention.tensors).reshape(attention.output_shape)


@torch.no_grad()
def _backward(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    options: Any,
    remove_center: int,
    grad_output: Tensor,
) -> list[Tensor]:
    tensors, shape, step = _as_attention(input, offset, mask, options, remove_center)
    check_shape("grad_output", grad_output.shape, *shape)
    by_query = grad_output.flatten(1, 2)
    by_value, by_location, by_weight = ms_deform_attn_backward(*tensors, by_query, None)
    results = by_value, by_location * step, by_weight
    return [
        result.reshape(given.shape).to(given.dtype)
        for result, given in zip(results, (input, offset, mask))
    ]


def _removes_center(name: str, arguments: tuple[Any, ...], count: int) -> int:
    """Version 1.1 passes it after the `count` arguments of 1.0."""
    if len(arguments) not in (count, count + 1):
        raise TypeError(f"{name} takes {count} or {count + 1} arguments, got {len(arguments)}")
    return bool(arguments[count:] and arguments[count])


def dcnv3_forward(*arguments: Any) -> Any:
    remove_center = _removes_center("dcnv3_forward", arguments, 15)
    input, offset, mask = arguments[:3]
    return _forward(input, offset, mask, arguments[3:14], remove_center)


def dcnv3_backward(*arguments: Any) -> Any:
    remove_center = _removes_center("dcnv3_backward", arguments, 16)
    input, offset, mask = arguments[:3]
    return _backward(input, offset, mask, arguments[3:14], remove_center, arguments[14])
