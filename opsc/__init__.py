"""Computer-vision operators for NumPy, forward and backward."""

import typing as _t
from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec

__version__ = "0.3.0"

if _find_spec("opsc._opsc") is None:
    raise ImportError(
        f"{__path__[0]} is opsc's unbuilt source: start Python in another folder, "
        "or run `pip install -e .` in the checkout."
    )

from opsc._imports import publish as _publish
from opsc._ops.index import MODULES as _MODULES
from opsc._runtime import get_num_threads as get_num_threads
from opsc._runtime import set_num_threads as set_num_threads
from opsc._runtime import show_config as show_config

if _t.TYPE_CHECKING:
    from opsc import ext as ext
    from opsc import testing as testing
    from opsc._core.gradcheck import gradcheck as gradcheck
    from opsc._core.gradients import vjp as vjp
    from opsc._ops.neighbours.tree import PointTree as PointTree
    from opsc._stubs.numpy import *  # noqa: F403
else:
    _LATER = {
        "PointTree": "opsc._ops.neighbours.tree",
        "gradcheck": "opsc._core.gradcheck",
        "vjp": "opsc._core.gradients",
        **_MODULES,
    }
    _NOW = {f.__name__: f for f in (get_num_threads, set_num_threads, show_config)}
    __all__ = ["ext", *sorted([*_publish(globals(), _NOW), *_LATER])]

    def __getattr__(name: str) -> _t.Any:
        """Loads a function when it is first named, since a script needs few of them."""
        if name in ("ext", "testing"):
            return _import_module(f"opsc.{name}")
        if name not in _LATER:
            raise AttributeError(f"module 'opsc' has no attribute '{name}'")
        _publish(globals(), {name: getattr(_import_module(_LATER[name]), name)})
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
