"""Python runs this as it starts, once the launcher has put its folder on PYTHONPATH.

It imports neither opsc nor NumPy, so a script can still set their environment variables, and a
process that imports nothing of interest pays nothing. Any Python 3 that the script starts runs it
too, and one without opsc must go on as usual.
"""

import importlib.machinery
import importlib.util
import os
import runpy
import sys
from pathlib import Path

_FOLDER = Path(__file__).parent
_OLDEST_PYTHON = 3, 10


def _can_install() -> bool:
    return all(map(importlib.util.find_spec, ["opsc", "torch"]))


def _install(mmcv: object) -> None:
    if _can_install():
        importlib.import_module("opsc.mmcv").install(gpu="_OPSC_MMCV_GPU" in os.environ)


def _add_hooks() -> None:
    hooks = runpy.run_path(str(_FOLDER.parent / "_imports.py"))
    hooks["when_imported"]("mmcv", _install)
    mode = os.environ.get("_OPSC_STAND_INS")
    if mode and _can_install():
        register = runpy.run_path(str(_FOLDER.parent / "compat/_table.py"))["register"]
        register(hooks["provide"], hooks["when_imported"], mode == "cuda-as-cpu")


def _run_the_hidden_one() -> None:
    sys.path[:] = [path for path in sys.path if Path(path) != _FOLDER]
    hidden = importlib.machinery.PathFinder.find_spec(__name__)
    if hidden and hidden.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


if sys.version_info >= _OLDEST_PYTHON:
    _add_hooks()
_run_the_hidden_one()
