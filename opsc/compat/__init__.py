"""Runs research code that ships its own CUDA extension, on opsc's kernels."""

import functools as _functools

from opsc import _extras, _imports
from opsc._core.checks import flag as _flag
from opsc.compat import _table

__all__ = ["install"]

_register = _functools.cache(_table.register)


def install(cuda_as_cpu: bool = False) -> None:
    """Make spconv 2 and several repositories' CUDA extensions importable, on opsc's kernels.

    These are ``spconv`` with ``cumm.tensorview``, ``MultiScaleDeformableAttention``, ``DCNv3``,
    ``pointnet2_ops._ext`` and OpenPCDet's compiled modules. None is imported until it is asked for.
    An installed extension is used instead, and an installed spconv is if PyTorch sees a GPU.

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
    >>> import opsc.compat
    >>> opsc.compat.install()
    >>> import MultiScaleDeformableAttention as extension
    >>> extension.ms_deform_attn_forward.__name__
    'ms_deform_attn_forward'
    """
    _extras.require("torch", "torch")
    _register(_imports.provide, _imports.when_imported, _flag("cuda_as_cpu", cuda_as_cpu))
