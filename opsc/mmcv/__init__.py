"""Runs code written for ``mmcv.ops`` on opsc's kernels."""

import functools as _functools
import importlib as _importlib
import importlib.machinery as _machinery
import importlib.util as _util
import sys as _sys
import typing as _t

from opsc import _extras

__all__ = ["install"]

_Function = _t.Callable[..., _t.Any]


class _StandIn:
    """Loads an ``mmcv._ext`` that has every name, so that all of ``mmcv.ops`` imports."""

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: _t.Any) -> None:
        def missing(name: str) -> _Function:
            if name.startswith("__"):
                raise AttributeError(name)

            def refuse(*args: object, **kwargs: object) -> _t.NoReturn:
                raise NotImplementedError(f"mmcv's {name} is not in opsc, and needs the full mmcv")

            return refuse

        module.__getattr__ = missing


def _route(ours: _Function, theirs: _Function) -> _Function:
    import torch

    @_functools.wraps(ours)
    def routed(*args: _t.Any, **kwargs: _t.Any) -> _t.Any:
        on_cpu = all(a.is_cpu for a in (*args, *kwargs.values()) if isinstance(a, torch.Tensor))
        return (ours if on_cpu else theirs)(*args, **kwargs)

    return routed


def _on_tensors(function: _Function) -> _Function:
    """An entry point of `opsc.ext`, which fills tensors through their NumPy views."""
    import torch

    def view(value: object) -> object:
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            raise ValueError(f"{function.__name__} needs CPU tensors, got one on {value.device}")
        # Not DLPack, whose views are read-only in older NumPy.
        return value.detach().numpy() if isinstance(value, torch.Tensor) else value

    def on_tensors(*args: object, **kwargs: object) -> object:
        result = function(*map(view, args), **{key: view(value) for key, value in kwargs.items()})
        return None if result is None else torch.from_numpy(result)

    return on_tensors


def _rebind(name: str, old: object, new: _t.Any) -> None:
    """Replaces a function wherever it has been imported under its own name."""
    new.__module__, new.__qualname__ = "mmcv.ops", name  # where pickle finds it
    for module in list(_sys.modules.values()):
        if getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)


@_functools.cache
def _install() -> None:
    _extras.require("mmcv", "mmcv")
    _extras.require("torch", "mmcv")
    import opsc.ext
    import opsc.torch

    lite = _util.find_spec("mmcv._ext") is None
    if lite:
        loader: _t.Any = _StandIn()
        stand_in = _util.module_from_spec(_machinery.ModuleSpec("mmcv._ext", loader))
        loader.exec_module(stand_in)
        _sys.modules["mmcv._ext"] = _sys.modules["mmcv"].__dict__["_ext"] = stand_in
    extension, ops = map(_importlib.import_module, ["mmcv._ext", "mmcv.ops"])

    def replacement(ours: _Function, theirs: _Function) -> _Function:
        return _route(ours, ours if lite else theirs)

    for name in opsc.ext.__all__:
        ours = _on_tensors(getattr(opsc.ext, name))
        setattr(extension, name, replacement(ours, getattr(extension, name)))
    # The extension alone is not enough: mmcv builds its IoU in Python, and some of its wrappers
    # call CUDA whatever the device.
    for name in set(opsc.torch.__all__) & set(ops.__all__):
        ours, theirs = getattr(opsc.torch, name), getattr(ops, name)
        if isinstance(theirs, type):  # in place, so that subclasses and instances follow
            theirs.forward = replacement(ours.forward, theirs.forward)  # type: ignore[attr-defined]
        else:
            _rebind(name, theirs, replacement(ours, theirs))


def install() -> None:
    """Make ``mmcv.ops`` use opsc for the operators that opsc has.

    With mmcv-lite, ``mmcv.ops`` becomes importable, and any other operator raises
    NotImplementedError when it is called. With the full mmcv, only calls on CPU tensors come to
    opsc. Call it before importing other OpenMMLab packages. A second call does nothing.

    Examples
    --------
    >>> import torch, opsc.mmcv
    >>> opsc.mmcv.install()
    >>> from mmcv.ops import box_iou_rotated
    >>> box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
    tensor([[1.]])
    """
    _install()
