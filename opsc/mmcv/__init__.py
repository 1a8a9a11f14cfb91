"""Runs code written for ``mmcv.ops`` on opsc's kernels."""

from opsc import _extras

__all__ = ["install"]


def install() -> None:
    """Make ``mmcv.ops`` run on opsc.

    With mmcv-lite, all of ``mmcv.ops`` then imports and works. With the full mmcv, only calls on
    CPU tensors come to opsc. mmdet3d's KITTI metric then needs no CUDA either.

    Call it before importing other OpenMMLab packages, and at module level, so that spawned workers
    make the call too. A second call does nothing. ``python -m opsc.mmcv SCRIPT`` makes it for a
    script that cannot be changed.

    See Also
    --------
    opsc.compat.install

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
    import mmcv  # noqa: F401  # under `python -m opsc.mmcv`, this import installs

    from opsc.mmcv._installer import install_once

    install_once()
