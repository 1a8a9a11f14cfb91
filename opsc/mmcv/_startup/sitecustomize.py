"""Python runs this as it starts, once `python -m opsc.mmcv` has put its folder on PYTHONPATH.

It imports neither opsc nor NumPy, so a script can still set their environment variables, and a
process that never imports mmcv pays nothing. Any Python 3 that the script starts runs it too, and
one without opsc must go on as usual.
"""

import importlib.machinery
import importlib.util
import runpy
import sys
from pathlib import Path

_FOLDER = Path(__file__).parent
_OLDEST_PYTHON = 3, 10


def _install(mmcv: object) -> None:
    if all(map(importlib.util.find_spec, ["opsc", "torch"])):
        importlib.import_module("opsc.mmcv").install()


def _run_the_hidden_one() -> None:
    sys.path[:] = [path for path in sys.path if Path(path) != _FOLDER]
    hidden = importlib.machinery.PathFinder.find_spec(__name__)
    if hidden and hidden.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


if sys.version_info >= _OLDEST_PYTHON:
    runpy.run_path(str(_FOLDER.parents[1] / "_imports.py"))["when_imported"]("mmcv", _install)
_run_the_hidden_one()
