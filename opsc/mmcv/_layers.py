"""mmcv's convolutions and losses, with the liberties that trained models take with them."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import opsc.torch
from opsc._ops.convolution.deform_conv import Convolution
from opsc.mmcv._rows import in_dtype_of, is_tracing_for_onnx
from opsc.torch._functions.derived import DERIVED, constant
from opsc.torch._versions import is_autocast_on

_REDUCTIONS = "none", "mean", "sum"


def with_constant(function: Callable[..., Tensor], position: int) -> Callable[..., Tensor]:
    """mmcv gives no gradient to the `weight`, which is at this position."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        named = {key: constant(a) if key == "weight" else a for key, a in kwargs.items()}
        return function(*[constant(a) if i == position else a for i, a in enumerate(args)], **named)

    return call


def deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, *options: Any) -> Tensor:
    input, weight = in_dtype_of(offset, input), in_dtype_of(offset, weight)
    return opsc.torch.deform_conv2d(input, offset, weight, *options)


def _prefix(tensor: Tensor, *shape: int) -> Tensor:
    """mmcv reads the start of each image's memory as if it had this shape.

    DyHead passes a finer level's offsets, and its weights were trained on what that gives.
    """
    size = math.prod(shape)
    oversized = tensor.shape[1:] != shape and math.prod(tensor.shape[1:]) >= size
    return tensor.flatten(1)[:, :size].unflatten(1, shape) if oversized else tensor


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    options = stride, padding, dilation, groups, deform_groups
    sizes = Convolution.parse(*options).output_shape(input.shape, weight.shape)[2:]
    points = deform_groups * weight.shape[2] * weight.shape[3]
    return opsc.torch.modulated_deform_conv2d(
        in_dtype_of(offset, input),
        _prefix(offset, 2 * points, *sizes),
        in_dtype_of(offset, _prefix(mask, points, *sizes)),
        in_dtype_of(offset, weight),
        bias if bias is None else in_dtype_of(offset, bias),
        *options,
    )


def masked_conv2d(
    features: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """mmcv's mask has the input's size whatever the padding, and marks places of the output."""
    op = Convolution.parse(stride, padding, dilation, groups)
    height, width = op.output_shape(features.shape, weight.shape)[2:]
    if op.stride == (1, 1) and mask.shape[1:] == features.shape[2:]:
        mask = pad(mask, (0, width - mask.shape[2], 0, height - mask.shape[1]))
    arrays = map(constant, (features, mask, weight, bias))  # mmcv's has no gradient
    output = DERIVED["masked_conv2d"](*arrays, stride, padding, dilation, groups)
    return in_dtype_of(features, output)


def masked_conv2d_forward(
    theirs: Callable[..., Tensor], self: Any, input: Tensor, mask: Tensor | None = None
) -> Tensor:
    """mmcv's drops the stride, the dilation and the groups."""
    if mask is None or is_tracing_for_onnx():
        return theirs(self, input, mask)
    options = self.padding, self.stride, self.dilation, self.groups
    return masked_conv2d(input, mask, self.weight, self.bias, *options)


def normalize_kernels(theirs: Callable[..., Tensor], self: Any, mask: Tensor) -> Tensor:
    """mmcv's cannot reshape an empty batch."""
    if mask.shape[0]:
        return theirs(self, mask)
    scale = self.scale_factor
    return mask.reshape(0, mask.shape[1] // scale**2, *[scale * size for size in mask.shape[2:]])


def mmdet_focal_loss(
    self: Any,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    avg_factor: Any = None,
    reduction_override: str | None = None,
) -> Tensor:
    """mmdet calls mmcv's kernel only on a GPU."""
    reduction = reduction_override or self.reduction
    are_numbers = isinstance(self.gamma, int | float) and isinstance(self.alpha, int | float)
    if getattr(self, "activated", False) or not are_numbers or reduction not in _REDUCTIONS:
        raise ValueError("the kernel takes logits, and numbers for gamma and alpha")
    if is_autocast_on(pred.is_cuda):  # as PyTorch's own losses do
        pred = pred.to(torch.promote_types(pred.dtype, torch.float32))
    on_the_kernel = sys.modules["mmdet.models.losses.focal_loss"].sigmoid_focal_loss
    return self.loss_weight * on_the_kernel(
        pred, target, weight, self.gamma, self.alpha, reduction, avg_factor
    )


def without_custom_op(theirs: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """`use_custom_op` is the last argument, where this version of mmcv has it."""
    names = theirs.__code__.co_varnames[: theirs.__code__.co_argcount]
    if "use_custom_op" not in names:
        return theirs(*args, **kwargs)
    return theirs(*args[: len(names) - 1], **kwargs | {"use_custom_op": False})


def upfirdn2d_of_mmcv_1(
    theirs: Callable[..., Tensor], input: Tensor, kernel: Tensor, up: Any, down: Any, pad: Any
) -> Tensor:
    return sys.modules["mmcv.ops.upfirdn2d"].upfirdn2d_native(input, kernel, *up, *down, *pad)


def fused_bias_leakyrelu(
    theirs: Callable[..., Tensor],
    input: Tensor,
    bias: Tensor,
    negative_slope: float = 0.2,
    scale: float = 2**0.5,
) -> Tensor:
    if not input.is_cuda:
        return theirs(input, bias, negative_slope, scale)
    plain = sys.modules["mmcv.ops.fused_bias_leakyrelu"].bias_leakyrelu_ref
    return plain(input, bias.to(input.dtype), negative_slope, scale)


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """mmcv's has no autograd, and its callers apply the gradient themselves."""
    return opsc.torch.convex_giou(pointsets.detach(), polygons)
