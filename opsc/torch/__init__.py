"""Every operator on CPU tensors, under mmcv's names, signatures and return values.

Examples
--------
>>> import torch, opsc.torch
>>> box = torch.tensor([0.0, 0, 2, 1, 0], requires_grad=True)
>>> opsc.torch.diff_iou_rotated_2d(box, torch.tensor([0.0, 0, 4, 4, 0])).backward()
>>> box.grad.tolist()
[0.0, 0.0, 0.0625, 0.125, 0.0]
"""

import typing as _t

from opsc import _extras

_extras.require("torch", "torch")

from opsc.torch._functions import FUNCTIONS as _FUNCTIONS  # noqa: E402
from opsc.torch._modules import (  # noqa: E402
    Correlation,
    PSAMask,
    RoIAwarePool3d,
    RoIPointPool3d,
    Voxelization,
)

__all__ = ["Correlation", "PSAMask", "RoIAwarePool3d", "RoIPointPool3d", "Voxelization"]
__all__ += sorted(_FUNCTIONS)
globals().update(_FUNCTIONS)

# Saved models refer to classes by module, and only this one is sure to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> _t.Any:  # tells type checkers that the names are generated
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
