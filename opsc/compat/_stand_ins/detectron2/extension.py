"""``detectron2._C``: deformable convolutions. Importing it defines the rotated operators too.

The options follow the tensors. Each pair has the height first with a mask, and the width without.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

import opsc.compat._stand_ins.detectron2.rotated  # noqa: F401
from opsc._imports import Change, make_changes
from opsc._ops.convolution.deform_conv import DeformConv2d, ModulatedDeformConv2d
from opsc.torch._apply import apply, gradients
from opsc.torch._buffers import entry_point, fill_tensors
from opsc.torch._functions.derived import DERIVED


class _BadInput(ValueError, RuntimeError):
    """opsc's kind of error, and the extension's."""


def _entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    @entry_point
    @functools.wraps(function)
    def run(*args: Any) -> Any:
        try:
            return function(*args)
        except ValueError as error:
            raise _BadInput(*error.args) from None

    return run


def _unmasked(options: Any) -> Any:
    pairs = [options[i : i + 2][::-1] for i in (2, 4, 6)]
    return DeformConv2d.parse(pairs[0], pairs[1], pairs[2], *options[8:10])


def _masked(options: Any) -> Any:
    return ModulatedDeformConv2d.parse(options[2:4], options[4:6], options[6:8], *options[8:10])


@_entry_point
def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: object,
    ones: object,
    *options: int,
) -> int:
    fill_tensors(output=(output, apply(_unmasked(options), [input, offset, weight])))
    return 1


@_entry_point
def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: object,
    *options: int,
) -> int:
    found = gradients(_unmasked(options), grad_output, [input, offset, weight], "input", "offset")
    fill_tensors(grad_input=(grad_input, found[0]), grad_offset=(grad_offset, found[1]))
    return 1


@_entry_point
def deform_conv_backward_filter(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: object,
    ones: object,
    *options: float,
) -> int:
    *_, scale, _ = options
    unread = grad_weight  # a weight's gradient does not depend on it
    (found,) = gradients(_unmasked(options), grad_output, [input, offset, unread], "weight")
    fill_tensors(grad_weight=(grad_weight, found * scale))
    return 1


@_entry_point
def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: object,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: object,
    *options: int,
) -> None:
    *_, with_bias = options
    tensors = [input, offset, mask, weight, bias if with_bias else None]
    fill_tensors(output=(output, apply(_masked(options), tensors)))


@_entry_point
def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: object,
    offset: Tensor,
    mask: Tensor,
    columns: object,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *options: int,
) -> None:
    *_, with_bias = options
    tensors = [input, offset, mask, weight, bias if with_bias else None]
    buffers = {"input": grad_input, "offset": grad_offset, "mask": grad_mask, "weight": grad_weight}
    buffers |= {"bias": grad_bias} if with_bias else {}
    found = gradients(_masked(options), grad_output, tensors, *buffers)
    fill_tensors(**{f"grad_{name}": (buffers[name], grad) for name, grad in zip(buffers, found)})


def get_compiler_version() -> str:
    return "none: opsc stands in"


def get_cuda_version() -> str:
    return "not available"


def has_cuda() -> bool:
    """Whether `collect_env` should look for CUDA code in this file."""
    return False


def _also_on_cpu(
    theirs: Callable[..., Tensor], ours: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    def convolve(input: Tensor, *arguments: Any) -> Tensor:
        return (ours if input.is_cpu else theirs)(input, *arguments)

    return convolve


def serve_cpu_tensors(layers: Any) -> None:
    """detectron2's autograd functions refuse them before they reach the extension."""

    def unmasked(*arguments: Any) -> Tensor:
        return DERIVED["deform_conv2d"](*arguments[:8])  # the last would be `im2col_step`

    ours = {"deform_conv": unmasked, "modulated_deform_conv": DERIVED["modulated_deform_conv2d"]}
    make_changes(
        Change(layers, name, _also_on_cpu(getattr(layers, name), ours[name])) for name in ours
    )
