"""mmcv's SyncBatchNorm from PyTorch's own operations, with or without a process group."""

import sys
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from opsc._imports import Change


class _SumOverGroup(torch.autograd.Function):
    """Each process's loss depends on the sum, so the gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverGroup.apply(grad, ctx.group), None


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: Any,
    group_size: int,
    stats_mode: str,
) -> Tensor:
    """Each process counts alike, or in mode "N" by the size of its batch, which may be 0."""

    def summed(tensor: Tensor) -> Tensor:
        return _SumOverGroup.apply(tensor, group) if group_size > 1 else tensor

    values = input[..., None].flatten(2).to(torch.promote_types(input.dtype, torch.float32))
    count, batch = len(values) * values.shape[2], len(values)
    if group_size > 1:  # on the input's device, as NCCL takes no other
        batch = int(summed(torch.tensor(batch, device=input.device)))
    share = len(values) / max(batch, 1) if stats_mode == "N" else 1 / group_size
    mean = summed(values.sum((0, 2)) * (share / max(count, 1)))
    centred = values - mean[:, None]
    variance = summed(centred.square().sum((0, 2)) * (share / max(count, 1)))
    if running_mean is not None and running_var is not None and batch:
        unbiased = count * group_size / (count * group_size - 1) if count * group_size > 1 else 1
        running_mean.lerp_(mean.detach().to(running_mean), momentum)
        running_var.lerp_(unbiased * variance.detach().to(running_var), momentum)
    scale = (variance + eps).rsqrt()
    if weight is None or bias is None:
        return (centred * scale[:, None]).reshape(input.shape).to(input.dtype)
    # As in mmcv, each process keeps its own values, and gets the group's mean gradient.
    own = torch.stack([weight, bias])
    shared = summed(own) / group_size
    weight, bias = own.detach() + (shared - shared.detach())
    output = torch.addcmul(bias[:, None], centred, (scale * weight)[:, None])
    return output.reshape(input.shape).to(input.dtype)


def without_a_group() -> Change:
    """Without a process group, the module's constructor then counts one process."""
    stand_in = SimpleNamespace(
        group=dist.group,
        all_reduce=dist.all_reduce,
        get_world_size=lambda group: dist.get_world_size(group) if dist.is_initialized() else 1,
    )
    return Change(sys.modules["mmcv.ops.sync_bn"], "dist", stand_in)
