"""Every operator as a primitive of HIPS autograd, with opsc's signatures.

Examples
--------
>>> import autograd, opsc.autograd
>>> iou = lambda box: opsc.autograd.diff_iou_rotated_2d(box, [0, 0, 4, 4, 0])
>>> autograd.grad(iou)(np.array([0.0, 0, 2, 1, 0])).tolist()
[0.0, 0.0, 0.0625, 0.125, 0.0]
"""

import typing as _t

from opsc import _extras
from opsc._core import registry as _registry
from opsc._imports import publish as _publish

_extras.require("autograd", "autograd")

from opsc._autograd import apply as _apply  # noqa: E402

if _t.TYPE_CHECKING:
    from opsc._stubs.autograd import *  # noqa: F403
else:
    __all__ = _publish(globals(), _registry.adapted_functions(__name__, _apply))
