"""Every operator of static output shape for JAX, with opsc's signatures.

They work under ``jit``, ``grad``, ``jvp`` and ``vmap``. Options must be static.

Examples
--------
>>> import jax, opsc.jax
>>> iou = lambda box: opsc.jax.diff_iou_rotated_2d(box, [0, 0, 4, 4, 0])
>>> jax.jit(jax.grad(iou))(jax.numpy.array([0.0, 0, 2, 1, 0])).tolist()
[0.0, 0.0, 0.0625, 0.125, 0.0]
"""

import typing as _t

from opsc import _extras
from opsc._core import registry as _registry
from opsc._imports import publish as _publish

_extras.require("jax", "jax")

from opsc._jax import apply as _apply  # noqa: E402

if _t.TYPE_CHECKING:
    from opsc._stubs.jax import *  # noqa: F403
else:
    _functions = _registry.adapted_functions(__name__, _apply, lambda op: op.static_shapes)
    __all__ = _publish(globals(), _functions)
