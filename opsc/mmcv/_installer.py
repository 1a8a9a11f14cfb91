"""Puts the table's replacements in place."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType
from typing import Any, NoReturn

import torch

from opsc._imports import Change, make_changes, provide, when_imported
from opsc.compat._table import STAND_INS
from opsc.mmcv import _batch_norm, _late, _rows
from opsc.mmcv._rows import Applied, Faster, Function, Plain, Replacement
from opsc.mmcv._table import DOWNSTREAM, KITTI_OVERLAPS, REPLACEMENTS
from opsc.torch._versions import without_autocast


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


@functools.cache  # mmcv's modules hold on to it, even if the first install fails
def _stand_in_for_extension() -> ModuleType:
    loader: Any = _StandIn()
    extension = importlib.util.module_from_spec(ModuleSpec("mmcv._ext", loader))
    loader.exec_module(extension)
    return extension


def _has_cuda_kernels() -> bool:
    extension = importlib.import_module("mmcv._ext")
    return extension.get_compiling_cuda_version() not in ("n/a", "not available")


def _by_device(ours: Function, theirs: Function, is_ours: Function) -> Function:
    @functools.wraps(ours)
    def routed(*args: Any, **kwargs: Any) -> Any:
        tensors = [a for a in (*args, *kwargs.values()) if isinstance(a, torch.Tensor)]
        return (ours if all(is_ours(t) for t in tensors) else theirs)(*args, **kwargs)

    return routed


def _class_method(their_class: Any, routed: Function) -> Any:
    """A subclass has a forward of its own, and keeps it."""

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return (routed if cls is their_class else super(their_class, cls).apply)(*args, **kwargs)

    return classmethod(apply)


def _alias(their_class: Any, routed: Function) -> Function:
    """Bound to the class, for mmdeploy. torch.compile would go around the class's own method."""

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return routed(*args, **kwargs)

    return MethodType(apply, their_class)


def _changes(module: ModuleType, name: str, entry: Replacement, lite: bool) -> Iterator[Change]:
    class_name, _, attribute = name.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    if not hasattr(owner, attribute):  # in this version of mmcv
        return
    if isinstance(entry, Plain) and _has_cuda_kernels():
        return
    theirs = getattr(owner, attribute)
    ours = without_autocast(entry) if callable(entry) else entry.made(theirs)
    is_alone = lite and (callable(entry) or isinstance(entry, Applied))  # ours refuses the device
    is_for_cpu = isinstance(entry, Faster) and not entry.on_gpu
    is_ours = (lambda tensor: tensor.is_cpu) if is_for_cpu else _rows.serves
    routed = _by_device(ours, ours if is_alone else theirs, is_ours)
    routed.__module__, routed.__qualname__ = module.__name__, name  # where pickle finds it
    if not isinstance(entry, Applied):
        yield Change(owner, attribute, routed)
        return
    yield Change(theirs.__self__, "apply", _class_method(theirs.__self__, routed))
    if not class_name:
        yield Change(owner, attribute, _alias(theirs.__self__, routed))


def _planned(entries: dict[str, Replacement], lite: bool, module: ModuleType) -> list[Change]:
    return [c for name, entry in entries.items() for c in _changes(module, name, entry, lite)]


def _plan(lite: bool) -> list[Change]:
    """It changes nothing, so that a failure leaves mmcv as it was."""
    importlib.import_module("mmcv.ops")
    changes = [_batch_norm.without_a_group()]
    for name, entries in REPLACEMENTS.items():
        if importlib.util.find_spec(name):
            changes += _planned(entries, lite, importlib.import_module(name))
    return changes


def _replace_downstream(entries: dict[str, Replacement], lite: bool, module: ModuleType) -> None:
    make_changes(_planned(entries, lite, module))


def install(gpu: bool) -> None:
    _install_once()
    _rows.takes_cuda |= gpu or not _has_cuda_kernels()


@functools.cache
def _install_once() -> None:
    lite = importlib.util.find_spec("mmcv._ext") is None
    if lite:
        sys.modules["mmcv._ext"] = vars(sys.modules["mmcv"])["_ext"] = _stand_in_for_extension()
    imported_before = list(sys.modules)
    try:
        changes = _plan(lite)
    except BaseException:
        if lite:
            del sys.modules["mmcv._ext"], vars(sys.modules["mmcv"])["_ext"]
        raise
    make_changes(changes)
    for name, entries in DOWNSTREAM.items():
        when_imported(name, functools.partial(_replace_downstream, entries, lite))
    provide(KITTI_OVERLAPS, str(STAND_INS / "rotate_iou.py"), lambda: False)
    if lite:
        _late.retry_imports(imported_before)
