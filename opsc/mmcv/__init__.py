"""Runs code written for ``mmcv.ops`` on opsc's kernels."""

from opsc import _extras
from opsc._core.checks import flag as _flag

__all__ = ["install"]


def install(gpu: bool = False) -> None:
    """Make ``mmcv.ops`` run on opsc.

    With mmcv-lite, all of ``mmcv.ops`` then imports and works, on CPU and CUDA tensors. A full
    mmcv that has CUDA keeps the calls on CUDA tensors. mmdet3d's KITTI metric then needs no CUDA.

    Call it before importing other OpenMMLab packages, and at module level, so that spawned workers
    make the call too. A second call can only turn `gpu` on. ``python -m opsc.mmcv SCRIPT`` makes
    it for a script that cannot be changed.

    Parameters
    ----------
    gpu : bool
        Take the calls on CUDA tensors from a full mmcv too. Operators that have no GPU kernel in
        opsc then go through the host, which is several times as slow as mmcv's kernels.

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
    gpu = _flag("gpu", gpu)
    _extras.require("mmcv", "mmcv")
    _extras.require("torch", "mmcv")
    import mmcv  # noqa: F401  # under `python -m opsc.mmcv`, this import installs

    from opsc.mmcv import _installer

    _installer.install(gpu)
