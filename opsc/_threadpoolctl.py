"""Puts the thread pool under ``threadpoolctl.threadpool_limits``, without importing it."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from opsc import __version__, _opsc


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before 3.2, it knew only BLAS and OpenMP
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "opsc"
        filename_prefixes = ("_opsc.",)

        def get_num_threads(self) -> int:
            return _opsc.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            _opsc.set_num_threads(max(int(num_threads), 1))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


class _ImportWatcher:
    """Finds threadpoolctl as usual, and registers with it once it has run."""

    searching = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "threadpoolctl" or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    _register(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register_when_imported() -> None:
    if "threadpoolctl" in sys.modules:
        _register(sys.modules["threadpoolctl"])
    else:
        sys.meta_path.insert(0, _ImportWatcher())
