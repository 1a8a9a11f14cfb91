"""Imports the stand-ins for extensions, without their repositories."""

import contextlib
import importlib
import sys

import opsc.compat
from opsc.compat import _table


@contextlib.contextmanager
def importer(folder, monkeypatch):
    """Yields a function that imports the stand-in whose name ends so, inside empty packages."""
    opsc.compat.install()
    monkeypatch.syspath_prepend(folder)
    packages = set()

    def load(ending):
        (name,) = [name for name in _table._EXTENSIONS if name.endswith(ending)]
        parents = name.split(".")[:-1]
        packages.update(parents[:1])
        folder.joinpath(*parents).mkdir(parents=True, exist_ok=True)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
