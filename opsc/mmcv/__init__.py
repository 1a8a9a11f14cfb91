"""Runs code written for ``mmcv.ops`` on opsc's kernels."""

from opsc import _extras

__all__ = ["install"]


def install() -> None:
    """Make ``mmcv.ops`` use opsc for the operators that opsc has.

    With mmcv-lite, ``mmcv.ops`` becomes importable, and any other operator raises
    NotImplementedError when it is called. With the full mmcv, only calls on CPU tensors come to
    opsc. mmdet3d's KITTI metric then needs no CUDA either.

    Call it before importing other OpenMMLab packages, and at module level, so that spawned workers
    make the call too. A second call does nothing.

    Examples
    --------
    >>> import torch, opsc.mmcv
    >>> opsc.mmcv.install()
    >>> from mmcv.ops import box_iou_rotated
    >>> box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
    tensor([[1.]])
    """
    _extras.require("mmcv", "mmcv")
    _extras.require("torch", "mmcv")
    from opsc.mmcv._installer import install_once

    install_once()
