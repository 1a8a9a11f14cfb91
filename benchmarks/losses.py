"""Focal losses with their gradients, on 120,000 anchors and 80 classes unless a row says."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import peers
from harness import Workload
from scenes import Lidar, normal

import opsc


def _mmdet(torch: Any, logits: Any, target: Any) -> Any:
    """What its FocalLoss runs on a CPU."""
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    one_hot = torch.nn.functional.one_hot(target, 81)[:, :80]
    return py_sigmoid_focal_loss(logits, one_hot, reduction="sum")


def _torchvision(torch: Any, logits: Any, one_hot: Any) -> Any:
    from torchvision.ops import sigmoid_focal_loss

    return sigmoid_focal_loss(logits, one_hot, reduction="sum")


def _cross_entropy(torch: Any, logits: Any, target: Any) -> Any:
    surprise = torch.nn.functional.cross_entropy(logits, target, reduction="none")
    return (0.25 * torch.expm1(-surprise).square() * surprise).sum()


def _with_gradient(loss: Callable[..., Any], torch: Any, logits: Any, target: Any) -> Any:
    value = loss(torch, logits.requires_grad_(), target)
    return value.detach(), *torch.autograd.grad(value, logits)


def focal_loss(lidar: Lidar) -> Iterator[Workload]:
    logits, classes = normal(120_000, 80) - 4, np.random.default_rng(0).integers(0, 80, 120_000)
    target = np.where(np.arange(120_000) % 100, 80, classes)

    def ours(function: Callable[..., Any], target: Any, reduction: str = "sum") -> Any:
        loss, pullback = opsc.vjp(function, logits, target, reduction=reduction)
        return loss.sum(), pullback(1.0)[0]

    def peer(name: str, loss: Callable[..., Any], target: Any) -> Any:
        return peers.pytorch(name, partial(_with_gradient, loss), logits, target)

    one_hot = np.float32(target[:, None] == np.arange(80))
    rivals = [peer("mmdet", _mmdet, target), peer("torchvision", _torchvision, one_hot)]
    yield Workload("sigmoid", partial(ours, opsc.sigmoid_focal_loss, target), rivals)
    unreduced = partial(ours, opsc.sigmoid_focal_loss, target, "none")
    yield Workload("sigmoid, summed by the caller", unreduced, rivals[:1])
    rivals = [peer("PyTorch's cross_entropy", _cross_entropy, classes)]
    yield Workload("softmax", partial(ours, opsc.softmax_focal_loss, classes), rivals)

    logits, target = normal(320_000, 3) - 4, np.where(np.arange(320_000) % 100, 3, 0)
    rivals = [peer("torchvision", _torchvision, np.float32(target[:, None] == np.arange(3)))]
    name = "sigmoid, 320,000 anchors and 3 classes"
    yield Workload(name, partial(ours, opsc.sigmoid_focal_loss, target), rivals)


GROUPS = [focal_loss]
