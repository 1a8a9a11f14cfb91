"""Runs research code that ships its own CUDA extension, on opsc's kernels."""

import functools as _functools

from opsc import _extras, _imports
from opsc._core.checks import flag as _flag
from opsc.compat import _table

__all__ = ["install"]

_register = _functools.cache(_table.register)


def install(cuda_as_cpu: bool = False) -> None:
    """Run research code on opsc's kernels, in place of its compiled extension or plain PyTorch.

    It serves transformers' deformable attention, detectron2, spconv 2, OpenPCDet, the correlations
    of ``spatial_correlation_sampler``, FlowNet2 and RAFT, and the extensions of Deformable-DETR,
    GroundingDINO, InternImage, Pointnet2_PyTorch and Rotated_IoU. None is imported until it is
    asked for. An installed extension is used instead, and spconv is if PyTorch sees a GPU.

    Call it before importing them, and at module level, so that spawned workers make the call too.
    ``python -m opsc run SCRIPT`` makes it for a script that cannot be changed.

    Parameters
    ----------
    cuda_as_cpu : bool
        Also send ``.cuda()``, CUDA devices and checkpoints saved on a GPU to the CPU, for the rest
        of the process. opsc's modules are then used even where the real ones are installed.

    See Also
    --------
    opsc.mmcv.install

    Examples
    --------
    >>> import torch, opsc.compat
    >>> opsc.compat.install()
    >>> from spatial_correlation_sampler import spatial_correlation_sample
    >>> image = torch.ones(1, 8, 4, 4)
    >>> spatial_correlation_sample(image, image, patch_size=3).shape
    torch.Size([1, 3, 3, 4, 4])
    """
    _extras.require("torch", "torch")
    _register(_imports.provide, _imports.when_imported, _flag("cuda_as_cpu", cuda_as_cpu))
