"""Puts the table's replacements in place."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch

from opsc._imports import when_imported
from opsc.mmcv import _batch_norm, _kitti
from opsc.mmcv._extension import is_exporting
from opsc.mmcv._table import DOWNSTREAM, REPLACEMENTS, Applied, Around, Function, Replacement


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


def _rebind(old: object, new: Function, names: Collection[str]) -> None:
    """Replaces a function wherever it has been imported under one of these names."""
    for module in list(sys.modules.values()):
        # Any ordinary attribute access, even isinstance's, could make a lazy module load itself.
        if issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")
            for name in names:
                if namespace.get(name) is old:
                    namespace[name] = new


def _exportable(ours: Function, their_class: Any) -> Function:
    """For ONNX, `ours` runs inside a subclass of mmcv's function, which names the node."""
    forward = staticmethod(lambda ctx, *args: ours(*args))
    subclass: Any = type(their_class.__name__, (their_class,), {"forward": forward})

    def run(*args: Any, **kwargs: Any) -> Any:
        return (subclass.apply if is_exporting() else ours)(*args, **kwargs)

    return run


def _redirect_apply(their_class: Any, routed: Function) -> None:
    """A subclass has a forward of its own, and keeps it."""

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return (routed if cls is their_class else super(their_class, cls).apply)(*args, **kwargs)

    their_class.apply = classmethod(apply)


def _replace(module: ModuleType, name: str, entry: Replacement, lite: bool) -> None:
    class_name, _, attribute = name.rpartition(".")
    owner = getattr(module, class_name) if class_name else module
    theirs = getattr(owner, attribute)
    if isinstance(entry, Around):
        routed = _by_device(
            functools.wraps(theirs)(functools.partial(entry.function, theirs)), theirs
        )
    else:
        ours = _exportable(entry.function, theirs.__self__) if isinstance(entry, Applied) else entry
        routed = _by_device(ours, ours if lite else theirs)
    routed.__module__, routed.__qualname__ = module.__name__, name  # where pickle finds it
    setattr(owner, attribute, routed)  # a class in place, so that subclasses and instances follow
    if isinstance(entry, Applied):
        _redirect_apply(theirs.__self__, routed)
    if not class_name:
        _rebind(theirs, routed, [name, f"_{name}"])


def _replace_all(entries: dict[str, Replacement], lite: bool, module: ModuleType) -> None:
    for name, entry in entries.items():
        _replace(module, name, entry, lite)


@functools.cache
def install_once() -> None:
    lite = importlib.util.find_spec("mmcv._ext") is None
    if lite:
        _stand_in_for_extension()
    for name, entries in REPLACEMENTS.items():
        _replace_all(entries, lite, importlib.import_module(name))
    for name, entries in DOWNSTREAM.items():
        when_imported(name, functools.partial(_replace_all, entries, lite))
    _batch_norm.install()
    _kitti.install()
