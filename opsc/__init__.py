"""Computer-vision operators for NumPy, forward and backward."""

import typing as _t
from importlib.util import find_spec as _find_spec

__version__ = "0.1.0"

if _find_spec("opsc._opsc") is None:
    raise ImportError(
        f"{__path__[0]} is opsc's unbuilt source: start Python in another folder, "
        "or run `pip install -e .` in the checkout."
    )

from opsc import _ops
from opsc import ext as ext
from opsc._core import registry as _registry
from opsc._core.gradcheck import gradcheck as gradcheck
from opsc._core.gradients import vjp as vjp
from opsc._runtime import get_num_threads as get_num_threads
from opsc._runtime import set_num_threads as set_num_threads
from opsc._runtime import show_config as show_config

_ops.import_all()

if _t.TYPE_CHECKING:
    from opsc._stubs.numpy import *  # noqa: F403
else:
    _tools = {
        f.__name__: f for f in (gradcheck, vjp, get_num_threads, set_num_threads, show_config)
    }
    __all__ = ["ext", *_registry.publish(globals(), _registry.numpy_functions() | _tools)]
