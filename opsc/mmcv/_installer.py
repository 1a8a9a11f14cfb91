"""Puts the table's replacements in place."""

import functools
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch

from opsc.mmcv import _kitti
from opsc.mmcv._table import REPLACEMENTS, Around, Function


class _StandIn:
    """Loads an ``mmcv._ext`` that has every name, so that all of ``mmcv.ops`` imports."""

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        def missing(name: str) -> Function:
            if name.startswith("__"):
                raise AttributeError(name)

            def refuse(*args: object, **kwargs: object) -> NoReturn:
                raise NotImplementedError(f"mmcv's {name} is not in opsc, and needs the full mmcv")

            return refuse

        module.__getattr__ = missing
        # What collect_env reports for mmcv-lite.
        module.get_compiler_version = module.get_compiling_cuda_version = lambda: "n/a"


def _stand_in_for_extension() -> None:
    loader: Any = _StandIn()
    extension = importlib.util.module_from_spec(ModuleSpec("mmcv._ext", loader))
    loader.exec_module(extension)
    sys.modules["mmcv._ext"] = vars(sys.modules["mmcv"])["_ext"] = extension


def _by_device(on_cpu: Function, elsewhere: Function) -> Function:
    @functools.wraps(on_cpu)
    def routed(*args: Any, **kwargs: Any) -> Any:
        tensors = [a for a in (*args, *kwargs.values()) if isinstance(a, torch.Tensor)]
        return (on_cpu if all(t.is_cpu for t in tensors) else elsewhere)(*args, **kwargs)

    return routed


def _rebind(name: str, old: object, new: Function) -> None:
    """Replaces a function wherever it has been imported under its own name."""
    for module in list(sys.modules.values()):
        # Any ordinary attribute access, even isinstance's, could make a lazy module load itself.
        if issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")
            if namespace.get(name) is old:
                namespace[name] = new


def _replace(module: ModuleType, name: str, ours: Function | Around, lite: bool) -> None:
    class_name, _, attribute = name.rpartition(".")
    owner = getattr(module, class_name) if class_name else module
    theirs = getattr(owner, attribute)
    if isinstance(ours, Around):
        ours = functools.wraps(theirs)(functools.partial(ours.function, theirs))
    routed = _by_device(ours, ours if lite else theirs)
    routed.__module__, routed.__qualname__ = module.__name__, name  # where pickle finds it
    setattr(owner, attribute, routed)  # a class in place, so that subclasses and instances follow
    if not class_name:
        _rebind(name, theirs, routed)


@functools.cache
def install_once() -> None:
    lite = importlib.util.find_spec("mmcv._ext") is None
    if lite:
        _stand_in_for_extension()
    for module, replacements in REPLACEMENTS.items():
        for name, ours in replacements.items():
            _replace(importlib.import_module(module), name, ours, lite)
    _kitti.install()
